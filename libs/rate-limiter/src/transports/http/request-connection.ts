import type { Http2Session, Http2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import { oncePer } from '../../options/recent.js';
import { Connection } from '../connection.js';

/** A request of Node's own, in either version of HTTP. */
export interface NodeRequest {
  readonly httpVersionMajor?: number;
  readonly socket?: Partial<Socket>;
  readonly stream?: Http2Stream;
}

/** What a request's answer would go by: the socket, or on HTTP/2 the stream. */
export function connectionOfRequest(request: NodeRequest): Connection {
  const stream = streamOf(request);
  return stream ? ofStream(stream) : ofSocket(request.socket ?? {});
}

/**
 * Node ends the process if a response is begun on an HTTP/2 stream that is closed but not yet
 * destroyed, and any wait of ours may end in that gap. Writing to a destroyed stream is harmless.
 */
export function destroyStreamOnAbort(request: NodeRequest): void {
  const stream = streamOf(request);
  if (stream?.aborted) stream.destroy();
  // The fields of a GraphQL request share its stream.
  else if (stream?.listenerCount('aborted', destroySoon) === 0) stream.on('aborted', destroySoon);
}

function destroySoon(this: Http2Stream): void {
  process.nextTick(() => this.destroy());
}

function streamOf(request: NodeRequest): Http2Stream | undefined {
  return request.httpVersionMajor === 2 ? request.stream : undefined;
}

function isSocketClosed(socket: Partial<Socket>): boolean {
  // Node answers a client's half-close by ending the socket, and nothing more can be sent then.
  if (socket.destroyed || socket.writableEnded) return true;
  // A TCP socket that was reset has lost its peer before Node reads of the reset.
  return socket.remoteAddress === undefined && socket.localPort !== undefined;
}

const ofSocket = oncePer(
  (socket: Partial<Socket>) =>
    new Connection(() => isSocketClosed(socket), socket, ['end', 'close']),
);

const ofStream = oncePer((stream: Http2Stream) => {
  const session = stream.session && ofSession(stream.session);
  const isClosed = () => stream.closed || stream.destroyed || !session || session.hasLeft;
  const connection = new Connection(isClosed, stream, ['aborted', 'close']);
  // A stream with unread data never emits `close` if its session is destroyed.
  if (session) stream.once('close', session.onLeave(connection.check.bind(connection)));
  return connection;
});

const ofSession = oncePer((session: Http2Session) => {
  // The socket of a destroyed session can't be read.
  const isClosed = () => session.destroyed || isSocketClosed(session.socket);
  return new Connection(isClosed, session.destroyed ? undefined : session.socket, ['close']);
});
