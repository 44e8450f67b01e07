// Between the console's page and the coordinator. `Frame` in console.proto describes the socket.
export * from './generated/casulo/console/v1/console.js';

/** How often the coordinator shows the page that it is alive. */
export const HEARTBEAT_MS = 1000;
