import type { CodeServiceDefinition } from '../../shared/api.js';
import type { Core } from '../core.js';
import type { Served } from './gate.js';

export function codeService(core: Core): Served<CodeServiceDefinition> {
  return {} as Served<CodeServiceDefinition>;
}
