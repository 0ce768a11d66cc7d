// Drives examples/web_chat.rs in headless Chromium.   usage: web_chat.mjs BINARY [SCREENSHOT]
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";

const { chromium } = createRequire(`${process.env.NODE_MODULES}/`)("playwright-core");
const [binary, screenshot] = process.argv.slice(2);
const folder = mkdtempSync(`${tmpdir()}/web-chat-`);
let server;

async function start(port) {
  server = spawn(binary, { env: { PORT: port, CHAT_DIR: folder }, stdio: ["ignore", "pipe", "inherit"] });
  return new URL(String(await once(server.stdout, "data")));
}

const args = ["--disable-gpu", "--disable-background-networking", "--no-proxy-server"];
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args });
try {
  const url = await start(0);
  const page = await browser.newPage({ viewport: { width: 720, height: 640 } });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  // Looks at every frame: a locator waits ever longer between looks, and would miss what passes.
  const shows = (text, count = 1) =>
    page.waitForFunction(
      ([wanted, least]) =>
        [...document.querySelectorAll("#log > div")].filter(({ textContent }) =>
          wanted.test ? wanted.test(textContent) : textContent.includes(wanted),
        ).length >= least,
      [text, count],
    );
  const status = (text) => page.locator("#status", { hasText: text }).waitFor();
  const press = (name) => page.getByRole("button", { name }).click();
  const say = async (text, button = "Send") => {
    await page.getByLabel("Message").fill(text);
    await press(button);
  };
  const survivesReload = async () => {
    const before = await page.locator("#log").innerText();
    await page.reload();
    await status(/ready|waiting/);
    assert.equal(await page.locator("#log").innerText(), before);
  };

  await page.goto(url.href);
  await status("ready");
  await say("Where should I go this weekend?");
  await shows(/^Let me look( at)? $/);
  await shows("running…", 2);
  await page.reload();
  await shows("Lyon: <b>sunny</b>");
  await shows("running…");
  await status("waiting for you");
  await survivesReload();

  server.kill("SIGKILL");
  await status("reconnecting");
  await start(url.port);
  await status("waiting for you");
  if (screenshot) await page.screenshot({ path: screenshot });
  await press("Approve");
  await shows("The answer was: Booked a train to Marseille.");
  await status("ready");

  await say("Once more");
  await press("Deny");
  await shows("The answer was: Not run: it was denied. The user said no.");
  await status("ready");
  assert.equal(await page.locator(".tool", { hasText: "Booked" }).count(), 1);

  await say("And again");
  await shows("running…");
  await say("<img src=x onerror=alert(1)>", "Steer");
  await shows("Noted: <img src=x onerror=alert(1)>");
  await status("ready");
  assert.equal(await page.locator("#log img, #log b").count(), 0);

  await say("One last time");
  await shows("Let me look", 4);
  await press("Stop");
  await shows("aborted");
  await status("ready");
  await survivesReload();
  assert.deepEqual(errors, []);
  console.log("the web chat works");
} finally {
  await browser.close();
  server?.kill("SIGKILL");
  rmSync(folder, { recursive: true });
}
