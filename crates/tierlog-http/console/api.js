// Talking to the broker. Paths are relative, so that a proxy may put the console under a prefix.

import { capitalized } from "./format.js";

const TOKEN = "tierlog-token";

export class Refusal extends Error {
  /**
   * @param {{code: string, message: string}} error
   */
  constructor({ code, message }) {
    super(capitalized(message));
    this.code = code;
  }
}

/** @type {(error: unknown, ...codes: string[]) => boolean} */
export const isRefusal = (error, ...codes) => error instanceof Refusal && codes.includes(error.code);

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/**
 * A name as part of a path. Browsers resolve `.` and `..`, so the API takes them with a `~` in front.
 * @param {string} name
 */
export const segment = (name) => encodeURIComponent(/^~*\.\.?$/.test(name) ? `~${name}` : name);

/** @type {(path: string, options: RequestInit, authorization?: string) => Promise<Response>} */
async function send(path, options, authorization) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = new Headers({ "x-requested-with": "console" });
  if (authorization || token) headers.set("authorization", authorization ?? `Bearer ${token}`);
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw new Refusal({ code: "unreachable", message: "the broker does not answer" });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(
    body?.error ?? { code: "unreachable", message: `the answer was HTTP ${response.status}` },
  );
}

/**
 * @template Answer
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<Answer>}
 */
export const get = async (path, signal) => (await send(path, { signal })).json();

/** @type {(path: string, options: RequestInit) => Promise<string>} */
export const textOf = async (path, options) => (await send(path, options)).text();

/** @type {(name: string, password: string) => Promise<void>} */
export async function logIn(name, password) {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  const answer = await send("session", { method: "POST" }, `Basic ${btoa(String.fromCharCode(...bytes))}`);
  sessionStorage.setItem(TOKEN, (await answer.json()).token);
}

/**
 * Keeps an issuer's token, if the broker takes it.
 * @param {string} pasted
 */
export async function logInByToken(pasted) {
  const token = pasted.replace(/^\s*Bearer\s/i, "").replace(/\s/g, "");
  if (!/^[\w=-]+(\.[\w=-]*){2}$/.test(token))
    throw new Refusal({ code: "unauthorized", message: "a token is a JWT: three parts with dots between" });
  await send("session", {}, `Bearer ${token}`);
  sessionStorage.setItem(TOKEN, token);
}

/** Without one, a user is known by the browser's certificate, or is anonymous. */
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/** @param {Identity} identity */
export const maySeeCluster = (identity) => identity.cluster_operations.includes("Describe");

/** Forgets the token at once, and does not wait for the broker, which may hang. */
export function logOut() {
  send("session", { method: "DELETE", keepalive: true }).catch(() => {});
  forgetToken();
}
