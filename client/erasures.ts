import { type Erasure, ErasureStep } from '../shared/api.js';
import { CasuloError } from '../shared/errors.js';
import { type Link, present } from './api.js';
import { check, checkOptions, is } from './checks.js';
import type { ConversationRef } from './network.js';
import { Patience } from './retry.js';
import { isTenantId } from './tenants.js';

export interface AwaitErasureOptions {
  /** Called with the erasure as it stands, and at each change. A promise is waited for. */
  onProgress?: (erasure: Erasure) => unknown;
  /** Ends the wait. The erasure goes on. */
  signal?: AbortSignal;
}

export interface EraseOptions extends AwaitErasureOptions {
  /** `false` returns once it has begun. */
  wait?: boolean;
}

const AWAIT = { onProgress: is.callback, signal: is.signal };

export async function eraseConversation(
  link: Link,
  conversation: string | ConversationRef,
  options: EraseOptions,
): Promise<Erasure> {
  const request = typeof conversation === 'string' ? { conversationId: conversation } : conversation;
  check('conversation', request, is.fields({ agentId: is.text, conversationId: is.text }));
  check('conversation.conversationId', request.conversationId, is.text);
  return erase(link, 'eraseConversation', options, (signal) =>
    link.api.erasures.eraseConversation(request, { signal }),
  );
}

export async function eraseAgent(link: Link, agentId: string, options: EraseOptions): Promise<Erasure> {
  check('agentId', agentId, is.text);
  return erase(link, 'eraseAgent', options, (signal) => link.api.erasures.eraseAgent({ agentId }, { signal }));
}

export async function eraseTenant(link: Link, tenantId: string, options: EraseOptions): Promise<Erasure> {
  check('tenantId', tenantId, isTenantId);
  return erase(link, 'eraseTenant', options, (signal) => link.api.tenants.eraseTenant({ tenantId }, { signal }));
}

async function erase(
  link: Link,
  call: string,
  options: EraseOptions,
  begin: (signal?: AbortSignal) => Promise<{ erasure: Erasure | undefined }>,
): Promise<Erasure> {
  checkOptions(call, options, { ...AWAIT, wait: is.boolean });
  const { wait, ...waiting } = options;
  const erasure = present((await begin(options.signal)).erasure);
  return wait === false ? erasure : awaitErasure(link, erasure.id, waiting);
}

export async function awaitErasure(link: Link, erasureId: string, options: AwaitErasureOptions): Promise<Erasure> {
  check('erasureId', erasureId, is.text);
  checkOptions('awaitErasure', options, AWAIT);
  let last: Erasure | undefined;
  for await (last of watchErasure(link, erasureId, options.signal)) await options.onProgress?.(last);
  return present(last);
}

/** Until it is done. If the stream breaks, it is taken up again. */
async function* watchErasure(link: Link, erasureId: string, signal?: AbortSignal): AsyncGenerator<Erasure> {
  const patience = new Patience(link.retryForMs, signal);
  for (;;) {
    try {
      for await (const message of link.api.erasures.watchErasure({ erasureId }, { signal })) {
        patience.reset();
        const erasure = present(message.erasure);
        yield erasure;
        if (erasure.step === ErasureStep.DONE) return;
      }
      throw new CasuloError('UNAVAILABLE', 'The stream ended before the erasure did.');
    } catch (error) {
      await patience.after(error);
    }
  }
}
