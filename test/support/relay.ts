import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A TCP relay in front of a server, which can fail as a network does. */
export class Relay {
  links = new Set();
  /** `up`; `down`, which takes no connection; `slow`, which holds replies; or `deaf`, which drops requests. */
  state = 'up';
  /** The state that follows the reply that is to be lost, and how many pass before it. */
  loss = undefined;

  static async start({ port }) {
    const relay = Object.assign(new Relay(), { port });
    relay.server = createServer({ noDelay: true }, (near) => relay.join(near, relay.port));
    await once(relay.server.listen(0, '127.0.0.1'), 'listening');
    return relay;
  }

  get url() {
    return `redis://127.0.0.1:${this.server.address().port}`;
  }

  join(near, port) {
    if (this.state === 'down') return near.destroy();
    const far = connect({ port, host: '127.0.0.1', noDelay: true });
    const cut = () => (near.destroy(), far.destroy(), this.links.delete(link));
    const link = { near, cut, held: [], isSilent: false };
    this.links.add(link);
    for (const socket of [near, far]) socket.on('error', cut).on('close', cut);
    near.on('data', (data) => {
      if (link.isDead) return near.resetAndDestroy();
      link.isSilent ||= this.state === 'deaf';
      if (!link.isSilent) far.write(data);
    });
    far.on('data', (data) => {
      if (this.loss && this.loss.after-- === 0) {
        this.state = this.loss.then;
        this.loss = undefined;
        cut();
      } else if (this.state === 'slow') link.held.push(data);
      else near.write(data);
    });
  }

  /** Cuts the connection in place of passing on the next reply, and is then `up` or `down`. */
  loseNextReply(then = 'up', after = 0) {
    this.loss = { then, after };
  }

  /** The open connections carry nothing more, but stay open. New ones work. */
  silence() {
    for (const link of this.links) link.isSilent = true;
  }

  /** The open connections are gone, which their clients learn only when they write. */
  forget() {
    for (const link of this.links) link.isDead = true;
  }

  cut() {
    for (const link of this.links) link.cut();
  }

  /** Leads to another server from now on, as a hosted address does after a failover. */
  switchTo({ port }) {
    this.port = port;
    this.cut();
  }

  fail(state) {
    this.state = state;
    if (state === 'down') this.cut();
  }

  /** Passes on the replies that were held. A connection that has lost bytes is cut. */
  mend() {
    this.state = 'up';
    this.loss = undefined;
    for (const link of this.links) {
      if (link.isSilent) link.cut();
      else for (const data of link.held.splice(0)) link.near.write(data);
    }
  }

  stop() {
    this.server.close();
    this.cut();
  }
}
