import { keepHandshakes } from '../../transports/ws.js';
import { afterAuthGuard, MessageGuard, type BeforeAuthGuard } from '../request/guards.js';
import { methodOf } from './handlers.js';
import { outerInterceptor, workInterceptor } from '../request/interceptor.js';
import { METHOD_NAME, type RoutePlan } from './route-plan.js';
import { addEnhancer, metadata, onGatewayServer, provideGuard } from '../internals.js';
import { eventFilter } from '../request/exception-filter.js';

/**
 * Gives a handler the guards and the interceptor that its plan needs, and no more: an interceptor
 * alone adds a quarter to the cost of a trivial route. Call this while providers are being built,
 * as Nest reads the metadata when it binds routes.
 */
export function enhance(plan: RoutePlan, guard: BeforeAuthGuard): void {
  const { component, name, transport } = plan.handler;
  const method = methodOf(component, name);
  Reflect.defineMetadata(METHOD_NAME, name, method);
  if (plan.needsInterceptor) {
    const hasOthers = metadata<object[]>('interceptors', method)?.some(
      (it) => it !== workInterceptor,
    );
    if (hasOthers && transport === 'http') {
      addEnhancer('interceptors', method, outerInterceptor, 'first');
    }
    addEnhancer('interceptors', method, workInterceptor, 'last');
  }
  if (plan.afterAuth.length > 0) addEnhancer('guards', method, afterAuthGuard, 'last');
  if (transport === 'rpc') addEnhancer('filters', method, eventFilter, 'last');
  if (transport === 'ws') onGatewayServer(component.type, keepHandshakes);
  if (transport === 'ws' || transport === 'rpc') {
    addEnhancer('guards', component.type, MessageGuard, 'first');
    for (const module of component.modules) provideGuard(module, MessageGuard, guard);
  }
}
