// The login form. It leaves the address alone, so that a link leads to its view once the user is in.

import { explain, logIn } from "./api.js";
import { fill, h, problem } from "./dom.js";
import { reopen } from "./refresh.js";

export function loginView() {
  const name = h("input", {
    autocomplete: "username",
    autocapitalize: "none",
    required: true,
    autofocus: true,
  });
  const password = h("input", { type: "password", autocomplete: "current-password", required: true });
  const outcome = h("div");
  const form = h(
    "form",
    { class: "card login" },
    h("h1", {}, "Log in"),
    h("label", {}, "User", name),
    h("label", {}, "Password", password),
    h("button", { class: "primary" }, "Log in"),
    outcome,
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    fill(outcome);
    logIn(name.value, password.value).then(reopen, (error) => {
      fill(outcome, problem(explain(error)));
      password.select();
    });
  };
  return form;
}
