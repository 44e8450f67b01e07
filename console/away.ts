import { type Computer, ComputerState } from '../shared/api.js';

/** It is on no node that answers, so any use may bring it from the object store to one. */
export const isAway = ({ state }: Computer): boolean =>
  state === ComputerState.ARCHIVED || state === ComputerState.UNREACHABLE;
