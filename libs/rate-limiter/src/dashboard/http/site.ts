import type { AppState } from '../../nest/module/app-state.js';
import { SettingError, show } from '../../options/setting.js';
import type { Api } from '../api/api.js';
import type { DashboardSettings } from '../options.js';
import { Denial, json, type Reply, type Visit } from './exchange.js';
import { isFromElsewhere, isNavigation } from './origin.js';
import { notice, PAGE, SAFE_HEADERS } from './page.js';
import { routeOf } from './routes.js';
import { SignIn } from './sign-in.js';

const PLACE = /^Rate limit policy "(?:[^"\\]|\\.)*": (?:(?:block|override): )?/;

/** The dashboard's URLs, and who may do what with them. */
export class Site {
  readonly path: string;
  private readonly signIn: SignIn;

  constructor(
    private readonly settings: DashboardSettings,
    private readonly state: AppState,
    private readonly api: Api,
  ) {
    this.path = settings.path;
    this.signIn = new SignIn(settings.auth, state);
  }

  /** Whether it is a URL that the page uses. One with any name in it could be a path to the app's files. */
  isOwnUrl(url: string): boolean {
    const route = url.startsWith(this.path) ? routeOf(url.slice(this.path.length)) : undefined;
    return !!route && (route.policy === undefined || this.api.limiter(route.policy) !== undefined);
  }

  async answer(visit: Visit): Promise<Reply> {
    const reply = await this.route(visit).catch((error) => {
      const { status, message, headers } = this.denialOf(error);
      const isForPerson = visit.request.headers.accept?.includes('text/html');
      return isForPerson
        ? notice(message, status, headers)
        : json({ statusCode: status, message }, status, headers);
    });
    return { ...reply, headers: { ...SAFE_HEADERS, ...reply.headers } };
  }

  private async route(visit: Visit): Promise<Reply> {
    const { api, settings } = this;
    const { headers } = visit.request;
    const route = routeOf(visit.rest);
    if (!route) throw new Denial(404, 'The dashboard has no such page.');
    const { list, policy, part, action, query } = route;
    const isPage = !list && !policy;
    const isOpening = isPage && visit.method === 'GET' && isNavigation(headers);
    if (!isOpening && isFromElsewhere(headers)) {
      throw new Denial(
        403,
        'Requests from another origin are refused. A proxy has to pass the Host header on.',
      );
    }

    const operator = await this.signIn.operatorOf(visit);
    if (action && settings.readOnly) throw new Denial(403, 'This dashboard is read-only.');
    // A key may be a secret, and so has no place in a URL.
    const methods = action || part === 'usage' ? ['POST'] : ['GET', 'HEAD'];
    if (!methods.includes(visit.method)) {
      throw new Denial(405, `Use ${methods[0]}.`, { Allow: methods.join(', ') });
    }
    if (isPage) return PAGE;
    if (list === 'status') {
      return json({ ...(await api.status()), operator, readOnly: settings.readOnly });
    }
    if (list) return json(await (list === 'policies' ? api.policies() : api.changes()));

    const limiter = api.limiter(policy!);
    if (!limiter) throw new Denial(404, `There is no policy named ${show(policy)}.`);
    if (action) return json(await api.change(limiter, action, await visit.readBody(), operator));
    if (part === 'usage') return json(await api.key(limiter, await visit.readBody()));
    if (part === 'top') return json(await api.top(limiter, query.get('by')));
    return json(await api.policy(limiter));
  }

  private denialOf(error: unknown): Denial {
    if (error instanceof Denial) return error;
    // The operator is on that policy's page, and needn't be told which it is.
    if (error instanceof SettingError) return new Denial(400, error.message.replace(PLACE, ''));
    this.state.reporter.problem('The dashboard failed', error);
    return new Denial(500, "The dashboard failed. The app's log says why.");
  }
}
