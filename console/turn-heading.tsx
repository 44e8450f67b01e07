import type { VNode } from 'preact';
import type { Turn } from '../shared/api.js';
import { link } from './address.js';
import { Labels } from './labels.js';
import { Badge, When } from './parts.js';
import { visible } from './text.js';

/** Of a turn in a computer's list. With `shared`, the list has several conversations' turns. */
export function TurnHeading({ turn, shared, undone }: { turn: Turn; shared: boolean; undone?: boolean }): VNode {
  return (
    <div>
      <When time={turn.beginTime} /> <strong>Turn</strong> <Badge value={turn.explanation?.cause ?? turn.state} />{' '}
      {undone && <span class="badge calm">undone</span>} <a href={link('turns', turn.id)}>Receipt</a>
      <small>
        {visible(turn.id)}
        {shared && ` in ${visible(turn.conversationId)}`}
      </small>
      <Labels of={turn} />
    </div>
  );
}
