/** The nth of 2³² distinct, scattered IPv4 addresses. Joined, so a flat string like a socket's. */
export function address(n: number): string {
  const bits = Math.imul(n + 1, 0x9e3779b1);
  return [bits >>> 24, (bits >>> 16) & 255, (bits >>> 8) & 255, bits & 255].join('.');
}

export function userId(n: number): string {
  return `user-${address(n).replaceAll('.', '')}`;
}
