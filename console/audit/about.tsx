import type { VNode } from 'preact';
import type { Event, EventData } from '../../shared/api.js';
import { word } from '../../shared/word.js';
import { link, linkWith } from '../address.js';
import { ERASED } from '../erasure.js';
import { visible } from '../text.js';

function detailOf({ access, link: given, token, webhook, erasure, changedFields }: EventData): string {
  const parts = [
    access && `${access.method} ${access.path}`,
    given && `A ${given.kind} link${given.port > 0 ? ` to port ${given.port}` : ''}`,
    token && `${token.name}, with the role ${word(token.role)}`,
    webhook && `${webhook.url}${webhook.disabled ? ', disabled' : ''}`,
    erasure && `Of ${ERASED[erasure.kind]}`,
    changedFields.length > 0 && `Changed: ${changedFields.join(', ')}`,
  ];
  return visible(parts.filter(Boolean).join(' · '));
}

/** What an event of the audit trail is about, with the way to it where it has a page. */
export function About({ event: { subject, tenant, data } }: { event: Event }): VNode {
  const { computer, erasure, agentId } = data ?? {};
  const computerLink = computer && linkWith({ tenant }, 'computers', computer.id);
  const href = computerLink ?? (erasure && link('erasures', erasure.id));
  const name = visible(computer?.conversationId || computer?.id || agentId || data?.tenant?.id || subject);
  return (
    <>
      {href ? <a href={href}>{name}</a> : name}
      {data && <small>{detailOf(data)}</small>}
    </>
  );
}
