// Entry point and hash router. Apart from sign-in, opening a URL has no side effects.

import { makeJobLink } from "./urls.js";
import { getSession, getSessionEnd, signIn, signOut } from "./api.js";
import { closeDialogs } from "./dialogs.js";
import { h } from "./dom.js";
import { showClusterPage } from "./pages/cluster.js";
import { showConsolePage } from "./pages/console.js";
import { showFilesPage } from "./pages/files.js";
import { showJobPage } from "./pages/job.js";
import { showSignInPage } from "./pages/sign-in.js";
import { createNotice, setTitle } from "./components.js";
import { hideOfflineBanner } from "./polling.js";

const main = document.getElementById("page");
const navigation = document.getElementById("navigation");
const signOutButton = document.getElementById("sign-out");
let pageController = new AbortController();

async function routePage() {
  pageController.abort();
  closeDialogs();
  const { signal } = (pageController = new AbortController());
  const signInError = await redeemUrlCode();
  if (signal.aborted) return;
  const root = h("div.page");
  main.replaceChildren(root);
  navigation.hidden = !getSession();
  signOutButton.disabled = false;
  hideOfflineBanner();
  if (!getSession()) return showSignInPage(root, signInError, routePage);

  const url = new URL(`page:${location.hash.slice(1) || "/"}`);
  const [section, ...rest] = url.pathname.split("/").filter(Boolean);
  for (const link of navigation.querySelectorAll("a")) {
    link.ariaCurrent = link.dataset.section === (section ?? "jobs") ? "page" : null;
  }
  main.focus({ preventScroll: true });
  try {
    await showPage({ root, signal, query: url.searchParams }, section, rest);
  } catch (error) {
    if (signal.aborted) return;
    hideOfflineBanner();
    setTitle("Cannot open the page");
    root.replaceChildren(
      createNotice("danger", error.message),
      h("a", { href: "#/" }, "Back to the cluster"),
    );
  }
}

function showPage(page, section, [job, tab]) {
  if (section === "jobs" && job) return showJobPage(page, decodeURIComponent(job), tab);
  if (section === "files") return showFilesPage(page);
  if (section === "console") return showConsolePage(page);
  if (!section || section === "jobs") return showClusterPage(page);
  throw new Error("There is no such page.");
}

/** Sign in with the URL's one-time code, if any. Resolves to the error message on failure. */
async function redeemUrlCode() {
  if (!location.hash.startsWith("#code=")) return;
  const parameters = new URLSearchParams(location.hash.slice(1));
  const job = parameters.get("job");
  history.replaceState(null, "", job ? makeJobLink(job) : getSessionEnd().link || "#/");
  return signIn(parameters.get("code")).catch((error) => error.message);
}

signOutButton.onclick = () => {
  signOutButton.disabled = true;
  signOut();
};
addEventListener("hashchange", routePage);
addEventListener("signedout", routePage);
// Another tab has signed in or out.
addEventListener("storage", () => navigation.hidden === Boolean(getSession()) && routePage());
routePage();
