// Between the console's page and the coordinator. A browser cannot speak gRPC, so a call is a POST of its request to
// api/<service>/<method>. The answer is a series of frames: a kind in one byte, a length in four, and that many bytes.
export * from './generated/casulo/console/v1/console.js';

export const FRAME = { message: 0, refusal: 1, end: 2 } as const;
export const FRAME_HEAD_BYTES = 5;

/** A refusal's frame holds this, as JSON. */
export interface Refusal {
  reason: string;
  message: string;
}
