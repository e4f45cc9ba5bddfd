import { spawnSync } from 'node:child_process';
import { chromium } from 'playwright-core';

const executablePath = spawnSync('which', ['chromium'], { encoding: 'utf8' }).stdout.trim();

/** Runs a suite in headless Chromium. It gets a function that opens a page, which may log no error. */
export function describeInBrowser(title, suite) {
  (executablePath ? describe : describe.skip)(title, () => {
    let browser;
    const complaints = [];
    beforeAll(async () => (browser = await chromium.launch({ executablePath })), 60_000);
    afterAll(() => browser.close());
    afterEach(async () => {
      await Promise.all(browser.contexts().map((context) => context.close()));
      expect(complaints.splice(0)).toEqual([]);
    });

    suite(async (url, { user: username, password }, options = {}) => {
      const context = await browser.newContext({
        httpCredentials: { username, password },
        ...options,
      });
      const page = await context.newPage();
      page.setDefaultTimeout(20_000);
      page.on('pageerror', (error) => complaints.push(error.message));
      page.on('console', (line) => {
        if (line.type() === 'error' && !line.text().startsWith('Failed to load')) {
          complaints.push(line.text());
        }
      });
      page.on('request', (request) => {
        if (new URL(request.url()).origin !== new URL(url).origin) complaints.push(request.url());
      });
      await page.goto(url);
      return page;
    });
  });
}
