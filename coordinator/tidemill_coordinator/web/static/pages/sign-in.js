// The sign-in page, shown when there is no session.

import { getSessionEnd, signIn } from "../api.js";
import { createField } from "../dialogs.js";
import { h } from "../dom.js";
import { createNotice, setTitle } from "../components.js";

export function showSignInPage(root, initialError, onSignedIn) {
  setTitle("Sign in");
  const { reason, link } = getSessionEnd();
  const errorNotice = h("p.notice.danger", { role: "alert", hidden: !initialError }, initialError);

  async function handleSubmit(event) {
    event.preventDefault();
    try {
      await signIn(event.target.elements.token.value.replace(/\s/g, ""));
      onSignedIn();
    } catch (error) {
      errorNotice.textContent = error.message;
      errorNotice.hidden = false;
    }
  }

  root.append(
    h(
      "form.card.sign-in",
      { onsubmit: handleSubmit },
      h("h1", null, "Sign in"),
      reason && createNotice("warning", reason, link && " Signing in returns to your page."),
      errorNotice,
      h("p", null, "Run this in a terminal. It opens these pages, signed in."),
      h("pre", null, "tidemill ui"),
      createField("Or paste the cluster's token", {
        name: "token",
        type: "password",
        placeholder: "tm1_…",
        autocomplete: "off",
        required: true,
      }),
      h("button.primary", null, "Sign in"),
    ),
  );
}
