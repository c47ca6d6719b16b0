// The login forms. They leave the address alone, so that a link leads to its view once the user is in.

import { explain, logIn, logInByToken } from "./api.js";
import { fill, h, problem } from "./dom.js";
import { reopen } from "./refresh.js";

/**
 * @param {() => Promise<void>} attempt
 * @param {HTMLInputElement} secret The field to type again after a refusal.
 * @param {Child[]} controls
 */
function form(attempt, secret, ...controls) {
  const outcome = h("div");
  const element = h("form", {}, controls, outcome);
  element.onsubmit = (event) => {
    event.preventDefault();
    fill(outcome);
    attempt().then(reopen, (error) => {
      fill(outcome, problem(explain(error)));
      secret.select();
    });
  };
  return element;
}

export function loginView() {
  const name = h("input", {
    autocomplete: "username",
    autocapitalize: "none",
    required: true,
    autofocus: true,
  });
  const password = h("input", { type: "password", autocomplete: "current-password", required: true });
  const token = h("input", { type: "password", autocomplete: "off", required: true });
  return h(
    "div",
    { class: "card login" },
    h("h1", {}, "Log in"),
    form(
      () => logIn(name.value, password.value),
      password,
      h("label", {}, "User", name),
      h("label", {}, "Password", password),
      h("button", { class: "primary" }, "Log in"),
    ),
    form(
      () => logInByToken(token.value),
      token,
      h("label", {}, "Or a token from your single sign-on", token),
      h("button", {}, "Use the token"),
    ),
  );
}
