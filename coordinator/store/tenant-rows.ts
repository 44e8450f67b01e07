// What is stored of tenants, beside their agents and computers.
import type { Actor, ErasureKind, ErasureStep, Quotas, WebhookFailure } from '../../shared/api.js';

export interface TenantRow {
  id: string;
  quotas: Quotas;
  privateRanges: string[];
  webhookRanges: string[];
  eventSequence: number;
  createdAt: number;
}

export interface WebhookRow {
  id: string;
  tenant: string;
  url: string;
  types: string[];
  allTenants: boolean;
  disabled: boolean;
  secret: string;
  earlierSecret?: { secret: string; until: number };
  eventSequence: number;
  createdAt: number;
  health: WebhookHealth;
}

export interface WebhookHealth {
  deliveredAt?: number;
  failingSince?: number;
  /** Newest first. */
  failures: (Omit<WebhookFailure, 'time'> & { at: number })[];
}

/** A tenant, one of its agents, or one of that agent's conversations. */
export interface Target {
  tenant: string;
  agentId?: string;
  conversationId?: string;
}

/** Once it is done, its target names at most a tenant that still exists. */
export interface ErasureRow {
  id: string;
  kind: ErasureKind;
  target: Target;
  step: ErasureStep;
  actor: Actor;
  beganAt: number;
  endedAt?: number;
}
