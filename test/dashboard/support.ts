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
