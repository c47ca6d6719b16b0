// A broker with users, and browser pages that fail the test on a script error or a request to anywhere else.

import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import axe from "axe-core";
import { chromium } from "playwright-core";

const { TIERLOG_BIN, CHROMIUM, SCREENSHOTS } = process.env;
export const PASSWORD = "pässwörd ☃";

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-quic", "--disable-background-networking"],
});
after(() => browser.close());

/** A child process, which can be frozen and thawed, and is killed when the test ends. */
function launch(test, command, words, options) {
  const child = spawn(command, words, options);
  const ended = once(child, "exit");
  async function stop(signal) {
    child.kill(signal);
    // A frozen process takes no signal but SIGKILL until it runs again.
    child.kill("SIGCONT");
    await ended;
  }
  test.after(() => stop("SIGKILL"));
  return {
    output: child.stdout,
    stop,
    freeze: () => child.kill("SIGSTOP"),
    thaw: () => child.kill("SIGCONT"),
  };
}

const scratch = mkdtempSync(join(tmpdir(), "tierlog-console-"));
after(() => rmSync(scratch, { recursive: true }));
const newDirectory = () => mkdtempSync(join(scratch, "part-"));

/** `ada` is an admin, and `bob` may read the topics under `shop.`. A restart ends their logins. */
export async function startBroker(test, ...settings) {
  const directory = newDirectory();
  const options = { cwd: directory, input: PASSWORD, stdio: "pipe" };
  for (const user of ["ada --role admin", "bob --role read --topics shop."])
    execFileSync(TIERLOG_BIN, `user add --file users.toml --password-stdin ${user}`.split(" "), options);
  return serve(test, directory, ["auth.users_file=users.toml", ...settings], "ada");
}

/** A broker with no users, so that a page needs no login, even after a restart. */
export const startOpenBroker = (test, ...settings) => serve(test, newDirectory(), settings);

async function serve(test, directory, settings, user) {
  const own = ["storage.data_dir=data", "bucket.url=bucket", "log.level=error"];
  let running;
  async function listenAt(kafka, http) {
    const all = [...own, `kafka.listen=${kafka}`, `http.listen=${http}`, ...settings];
    const flags = all.map((setting) => `--set=${setting}`);
    const options = { cwd: directory, stdio: ["ignore", "pipe", "inherit"] };
    running = launch(test, TIERLOG_BIN, ["serve", "--dev", ...flags], options);
    const { value: line } = await createInterface(running.output)[Symbol.asyncIterator]().next();
    return JSON.parse(line);
  }
  const { http: url, kafka } = await listenAt("127.0.0.1:0", "127.0.0.1:0");
  const start = () => listenAt(kafka, new URL(url).host);

  const env = { TIERLOG_SERVER: url, ...(user && { TIERLOG_USER: user, TIERLOG_PASSWORD: PASSWORD }) };
  const login = Buffer.from(`${user}:${PASSWORD}`).toString("base64");
  const headers = { connection: "close", ...(user && { authorization: `Basic ${login}` }) };
  async function send(path, options) {
    const answer = await fetch(`${url}/${path}`, { headers, ...options });
    const text = await answer.text();
    assert(answer.ok, text);
    return text;
  }
  const api = (path, body) => send(`v1/${path}`, { method: "POST", body: JSON.stringify(body) });
  return {
    url,
    kafka,
    directory,
    api,
    get: async (path) => JSON.parse(await send(`v1/${path}`)),
    metrics: () => send("metrics"),
    write: (topic, records) => api(`topics/${topic}/records`, records),
    run: (words, input) => execFileSync(TIERLOG_BIN, words, { cwd: directory, env, input, stdio: "pipe" }),
    /** The same, but this process goes on meanwhile, as a link to the bucket needs. */
    command: async (line) => (await promisify(execFile)(TIERLOG_BIN, line.split(" "), { env })).stdout,
    stop: (signal) => running.stop(signal),
    /** After a stop, on the same ports, disk and bucket. */
    start,
    restart: (signal) => running.stop(signal).then(start),
    freeze: () => running.freeze(),
    thaw: () => running.thaw(),
  };
}

async function freeUrl() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return `http://127.0.0.1:${port}`;
}

export async function startEtcd(test) {
  const clients = await freeUrl();
  const peers = await freeUrl();
  const flags = `--listen-client-urls ${clients} --advertise-client-urls ${clients} --listen-peer-urls ${peers}
    --initial-advertise-peer-urls ${peers} --initial-cluster default=${peers}`;
  const etcd = launch(test, "etcd", flags.split(/\s+/), { cwd: newDirectory(), stdio: "ignore" });
  return { ...etcd, setting: `cluster.etcd=${clients}` };
}

/** Waits until `check` gives something, and gives that. An error counts as "not yet". */
export async function until(check) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const found = await check().catch((error) => (Date.now() > deadline ? Promise.reject(error) : null));
    if (found) return found;
    assert(Date.now() <= deadline, `it never held: ${check}`);
    await sleep(200);
  }
}

/** MinIO. Each broker reaches it through a `link()` of its own. */
export async function startBucket(test) {
  const { host, port, origin } = new URL(await freeUrl());
  const key = "tierlog-test";
  const env = { MINIO_UPDATE: "off", MINIO_BROWSER: "off", MINIO_ROOT_USER: key, MINIO_ROOT_PASSWORD: key };
  const options = { env: { ...process.env, ...env }, stdio: "ignore" };
  launch(test, "minio", ["server", "--quiet", "--address", host, newDirectory()], options);
  await until(async () => (await fetch(`${origin}/minio/health/cluster`)).ok);
  const settings = [
    "bucket.url=s3://console",
    `bucket.access_key_id=${key}`,
    `bucket.secret_access_key=${key}`,
  ];
  return { link: () => startLink(test, Number(port), settings) };
}

/** A proxy in this process. Its `settings` are for the broker. */
async function startLink(test, target, settings) {
  const sockets = new Set();
  let isStalled = false;
  const server = createServer((client) => {
    const store = connect(target, "127.0.0.1");
    for (const [from, to] of [
      [client, store],
      [store, client],
    ]) {
      sockets.add(from);
      from.on("data", (bytes) => isStalled || to.write(bytes));
      from.on("error", () => to.destroy());
      from.on("close", () => {
        sockets.delete(from);
        to.end();
      });
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  function cut() {
    server.close();
    for (const socket of sockets) socket.destroy();
  }
  test.after(cut);
  return {
    settings: [...settings, `bucket.endpoint=http://127.0.0.1:${port}`],
    /** Connections are refused. */
    cut,
    /** Requests get no answer. */
    stall: () => (isStalled = true),
    async mend() {
      cut();
      isStalled = false;
      await once(server.listen(port, "127.0.0.1"), "listening");
    },
  };
}

/** Brokers 1, 2 and so on, each with one follower, on a directory as their bucket. */
export async function startCluster(test, size = 2, ...settings) {
  const etcd = await startEtcd(test);
  const shared = [etcd.setting, "cluster.followers=1", `bucket.url=${newDirectory()}`, ...settings];
  const brokers = [];
  for (let id = 1; id <= size; id++)
    brokers.push(await startBroker(test, ...shared, `cluster.node_id=${id}`, `cluster.zone=zone-${id}`));
  return brokers;
}

/** Opens an address, and logs in by keyboard if a user is given. */
export async function visit(test, broker, address, user) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
  const [page, faults] = [await context.newPage(), []];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => request.url().startsWith(broker.url) || faults.push(request.url()));
  page.on(
    "console",
    (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()),
  );
  test.after(() => context.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(`${broker.url}/#/${address}`);
  if (user) await logIn(page, user);
  return page;
}

export async function logIn(page, user, password = PASSWORD) {
  await page.locator("input[autocomplete=username]:focus").waitFor();
  await type(page, user, "Tab");
  await type(page, password, "Enter");
}

export async function type(page, text, key) {
  await page.keyboard.insertText(text);
  await page.keyboard.press(key);
}

/** Waits until the text is in the page, or in that part of it. */
export const sees = (within, text) => within.getByText(text).first().waitFor();

/** Checks the view's accessibility in both themes, and that it fits a phone. */
export async function inspect(page, name) {
  const save = (as) =>
    SCREENSHOTS && page.screenshot({ path: join(SCREENSHOTS, `${as}.png`), fullPage: true });
  await page.evaluate(`window.axe || (() => {${axe.source}})(); 0`);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await save(`${name}-${colorScheme}`);
    const { violations } = await page.evaluate("axe.run({preload: false})");
    const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
    assert.deepEqual(found, [], `${name}, ${colorScheme}`);
  }
  const size = page.viewportSize();
  await page.setViewportSize({ width: 400, height: 800 });
  await save(`${name}-narrow`);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 400, `${name} is too wide`);
  await page.setViewportSize(size);
}
