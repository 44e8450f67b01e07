import type { VNode } from 'preact';
import { type Computer, ComputerState, SandboxEnd } from '../../shared/api.js';
import { When } from '../parts.js';
import { visible } from '../text.js';

const FATES: Partial<Record<SandboxEnd, string>> = {
  [SandboxEnd.PAUSE]: 'paused',
  [SandboxEnd.STOP]: 'paused, and its processes are ended',
};

export function SandboxLine({ computer: { sandbox, state } }: { computer: Computer }): VNode | null {
  if (!sandbox) return null;
  const { template, endTime, atTimeout } = sandbox;
  return (
    <p class="wraps">
      A sandbox of the template <strong>{visible(template)}</strong>.{' '}
      {state !== ComputerState.DISCARDED &&
        (endTime ? (
          <>
            At <When time={endTime} /> it times out, and is {FATES[atTimeout] ?? 'discarded with its files'}.
          </>
        ) : (
          'It is paused.'
        ))}
    </p>
  );
}
