import { RateLimiterDashboardModule } from 'nestjs-sluice/dashboard';
import { startApp } from '../support/app.js';

export const AUTH = { user: 'ada', password: 'pässword: 1' };

export const basic = (user, password) => ({
  authorization: `Basic ${Buffer.from(`${user}:${password}`).toString('base64')}`,
});
export const SIGNED_IN = basic(AUTH.user, AUTH.password);

export const dashboard = (options?) =>
  RateLimiterDashboardModule.forRoot({ path: '/limits', auth: AUTH, ...options });

/** Adds to an app the ways in which the page talks to it. */
export function withApi(app) {
  const ask = (path, body?, headers?) =>
    app.send(`/limits/api/${path}`, { body, headers: { ...SIGNED_IN, ...headers } });
  const api = async (path, body?) => {
    const answer = await ask(path, body);
    if (answer.status !== 200) throw new Error(`${answer.status}: ${answer.body.message}`);
    return answer.body;
  };
  return { ...app, ask, api };
}

export async function startDashboard(options, { settings, ...setup } = {}) {
  return withApi(await startApp(options, { imports: [dashboard(settings)], ...setup }));
}

export const button = (page, name) => page.getByRole('button', { name, exact: true });
export const link = (page, name) => page.getByRole('link', { name, exact: true }).first();
export const region = (page, name) => page.getByRole('region', { name, exact: true });

/** Presses an action's button, fills in the dialog's fields by their labels, and confirms. */
export async function act(page, name, fields = {}) {
  await button(page, name).click();
  for (const [label, text] of Object.entries(fields)) await page.getByLabel(label).fill(text);
  await button(page, 'Confirm').click();
}

/** Waits for the server's answer to a change, and gives it. */
export function outcome(page) {
  return page.getByRole('status').locator('p').textContent();
}

export async function lookUp(page, key) {
  await page.locator('input[name=key]').fill(key);
  await button(page, 'Look up').click();
}
