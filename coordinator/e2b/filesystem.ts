import type { ConnectRouter } from '@connectrpc/connect';

export function routeFilesystem(router: ConnectRouter): void {}
