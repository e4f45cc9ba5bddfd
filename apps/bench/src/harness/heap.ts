/** Bytes that survive a full collection, typed arrays included. */
export function liveBytes(): number {
  // The first collection finds dead buffers, and only the second waits until they are freed.
  gc!();
  gc!();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}
