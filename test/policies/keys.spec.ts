import { inspect } from 'node:util';
import { byUser } from 'nestjs-sluice';
import { startApp } from '../support/app.js';
import { as, route } from '../support/fixtures.js';
import { describeOnBothStores } from '../support/stores.js';

const HEX = '507f1f77bcf86cd799439011';

/** An id with its own text, and its bytes under `id`, as MongoDB's has. */
class ObjectId {
  id = Buffer.from(HEX, 'hex');
  toString() {
    return this.id.toString('hex');
  }
}

class Document {
  name = 'ann';
  toString() {
    return inspect({ ...this });
  }
}

async function keyOf(user) {
  const limits = (ctx) => (ctx.setHeader('key', ctx.key), '1/s');
  const { send } = await startApp(
    { globalPolicy: { key: byUser(), limits }, getUser: () => user },
    { controllers: [route()] },
  );
  const { status, headers } = await send('/');
  return headers.key ?? status;
}

it.each([
  [{ _id: 'ann' }, 'ann'],
  [{ uid: 7 }, '7'],
  [{ id: 7n, _id: 'other' }, '7'],
  [{ _id: new ObjectId() }, HEX],
  [new ObjectId(), HEX],
  [{ id: Buffer.from([0xfe, 0xff]) }, 'feff'],
  [{ id: new Date(1) }, '1970-01-01T00:00:00.001Z'],
  [{ id: { toString: () => 'a\uFFFD', toJSON: () => 'Yf8=' } }, 'Yf8='],
  [{ id: {} }, 500],
  [{ id: { toString: 'text' } }, 500],
  [{ id: Object.create(null) }, 500],
  [{ id: new Document() }, 500],
])('byUser() finds the id of %o', async (user, key) => {
  expect(await keyOf(user)).toBe(key);
});

describeOnBothStores('a list key', (createStore) => {
  async function start(key) {
    const { send } = await startApp(
      { globalPolicy: { limits: '1/minute', stage: 'beforeAuth', key } },
      { controllers: [route()], createStore },
    );
    return async (...requests) => {
      const statuses = [];
      for (const request of requests) statuses.push((await send('/', request)).status);
      return statuses;
    };
  }
  const other = { from: '127.0.0.2' };

  it('has the address in place of a missing first part, which no identity can pass for', async () => {
    const statuses = await start((ctx) => [ctx.header('user'), 'big']);
    expect(await statuses({}, as(''), other, as('127.0.0.1'))).toEqual([200, 429, 200, 200]);
  });

  it('gains a caller nothing by a missing later part', async () => {
    const statuses = await start((ctx) => ['ann', ctx.header('user')]);
    expect(await statuses({}, other)).toEqual([200, 429]);
  });
});
