import type { LinkServiceDefinition } from '../../shared/api.js';
import type { Core } from '../core.js';
import type { Links } from '../links/links.js';
import type { Audit } from './audit.js';
import type { Served } from './gate.js';

export function linkService(core: Core, links: Links, audit: Audit): Served<LinkServiceDefinition> {
  return {} as Served<LinkServiceDefinition>;
}
