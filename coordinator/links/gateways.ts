import type { Gateway } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';

export interface ConnectedGateway {
  view(): Gateway;
  /** Aborts when its stream ends. */
  readonly over: AbortSignal;
}

/** The gateways that are connected now, each by the id of its process's key. Nothing of them is stored. */
export class Gateways {
  private readonly byKey = new Map<string, ConnectedGateway>();

  add(keyId: string, gateway: ConnectedGateway): void {
    if (this.byKey.size >= LIMITS.gateways)
      throw new CasuloError('LIMIT_EXCEEDED', `The installation has ${LIMITS.gateways} gateways already.`);
    this.byKey.set(keyId, gateway);
    gateway.over.addEventListener('abort', () => this.byKey.get(keyId) === gateway && this.byKey.delete(keyId));
  }

  find(keyId: string): ConnectedGateway | undefined {
    return this.byKey.get(keyId);
  }

  list(): Gateway[] {
    const nameOf = ({ hostname, address }: Gateway): string => `${hostname} ${address}`;
    return [...this.byKey.values()].map((each) => each.view()).sort((a, b) => nameOf(a).localeCompare(nameOf(b)));
  }
}
