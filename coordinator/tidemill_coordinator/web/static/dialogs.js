// Modal form dialogs.

import { h } from "./dom.js";

/**
 * Show a modal form. Submitting it calls `onSubmit(form, signal)`; if that throws, the dialog stays
 * open and shows the error. Resolves to the result of `onSubmit`, or to null if the dialog is
 * cancelled or `closeDialogs` closes it.
 */
export function showDialog({ title, body, submitLabel, isDangerous = false, onSubmit }) {
  const abortController = new AbortController();
  const errorNotice = h("p.notice.danger", { role: "alert", hidden: true });
  const submitButton = h(isDangerous ? "button.danger" : "button.primary", null, submitLabel);
  const cancelButton = h(
    "button",
    { type: "button", autofocus: isDangerous, onclick: () => dialog.close() },
    "Cancel",
  );
  let result = null;

  async function handleSubmit(event) {
    event.preventDefault();
    submitButton.disabled = errorNotice.hidden = true;
    try {
      result = (await onSubmit(event.target, abortController.signal)) ?? true;
      dialog.close();
    } catch (error) {
      errorNotice.textContent = error.message;
      submitButton.disabled = errorNotice.hidden = false;
    }
  }

  const footer = h("footer", null, cancelButton, submitButton);
  const form = h(
    "form",
    { onsubmit: handleSubmit },
    h("h2", null, title),
    body,
    errorNotice,
    footer,
  );
  const dialog = h("dialog", { "aria-label": title }, form);
  closeDialogs();
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      abortController.abort();
      dialog.remove();
      resolve(result);
    };
  });
}

/** Close every dialog. Call this when what they ask about is no longer on the page. */
export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

export const createField = (label, attributes) =>
  h("label.field", null, label, h("input", attributes));
