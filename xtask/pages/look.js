// Opens each incident page in a directory, as people would: wide, on a phone, in the dark and in print. It leaves
// a picture of each view beside the page, and fails if a page logs anything, asks for anything or does not fit.
// The arguments are the browser and the directory.
const fs = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

const MAX_BYTES = 300 << 10;
/** @type {Record<string, import("playwright-core").BrowserContextOptions>} */
const VIEWS = {
  wide: { viewport: { width: 1280, height: 760 } },
  narrow: { viewport: { width: 390, height: 844 } },
  dark: { viewport: { width: 1280, height: 760 }, colorScheme: "dark" },
};

/**
 * @param {import("playwright-core").Browser} browser
 * @param {string} file
 * @param {string} view
 * @returns {Promise<string[]>} what is wrong with the page
 */
async function look(browser, file, view) {
  const url = pathToFileURL(file).href;
  const page = await browser.newPage(VIEWS[view]);
  /** @type {string[]} */
  const faults = [];
  page.on("console", (message) => faults.push(`logs ${message.text()}`));
  page.on("pageerror", (error) => faults.push(`throws ${error}`));
  page.on("request", (request) => request.url() === url || faults.push(`asks for ${request.url()}`));
  await page.goto(url);

  if (await page.evaluate("document.documentElement.scrollWidth > innerWidth")) faults.push("is too wide");
  // A phone has room for the first step, and a laptop for all of them.
  const advice = await page.locator(view === "narrow" ? ".action li" : ".action ol").first().boundingBox();
  const height = page.viewportSize()?.height ?? 0;
  if (!advice || advice.y + advice.height > height) faults.push("has its advice below the first screen");

  const stem = file.replace(/\.html$/, "");
  await page.screenshot({ path: `${stem}-${view}.png`, fullPage: true });
  if (view === "wide") {
    await page.screenshot({ path: `${stem}-top.png` });
    await page.pdf({ path: `${stem}.pdf` });
  }
  await page.close();
  return faults;
}

/**
 * @param {string} executablePath
 * @param {string} directory
 */
async function main(executablePath, directory) {
  const browser = await chromium.launch({ executablePath });
  for (const name of fs.readdirSync(directory).filter((name) => name.endsWith(".html"))) {
    const file = path.resolve(directory, name);
    const { size } = fs.statSync(file);
    const faults = size < MAX_BYTES ? [] : ["is too large"];
    for (const view of Object.keys(VIEWS)) {
      faults.push(...(await look(browser, file, view)).map((fault) => `${view}: ${fault}`));
    }
    console.log(`${name}, ${Math.ceil(size / 1024)} KiB: ${faults.join("; ") || "good"}`);
    if (faults.length > 0) process.exitCode = 1;
  }
  await browser.close();
}

main(process.argv[2], process.argv[3]);
