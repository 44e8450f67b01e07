// What a computer may do beyond its agent's network: its credentials, and the answers to its questions.
import { createHmac } from 'node:crypto';
import { type Agent, Answer, ComputerState, TurnState } from '../../shared/api.js';
import { ASK, parseNetwork } from '../../shared/network.js';
import { Permits } from '../../shared/node-protocol.js';
import type { Agents } from '../agents/agents.js';
import { headerOf } from '../agents/credentials.js';
import type { ComputerRow } from '../store/rows.js';
import type { Computer } from './computer.js';
import { roomForQuestions, unanswered } from './questions.js';
import { withOwnNetwork } from './settings.js';

const NONE = Permits.fromPartial({});

/** Whether a computer of this agent needs a node whose computers have proxies. */
export function needsProxy({ network, credentials }: Agent, own: ComputerRow['credentials'] = {}): boolean {
  const { ask, hosts } = parseNetwork(network);
  return ask || hosts.length > 0 || Object.keys({ ...credentials, ...own }).length > 0;
}

export class Permitter {
  /** It is asked for at every call. A row is replaced whenever it or one of its turns changes. */
  private readonly known = new WeakMap<ComputerRow, { latest?: Agent; permits: Permits }>();

  /** `key` is the installation's own. */
  constructor(
    private readonly agents: Agents,
    private readonly key: string,
    private readonly holdMs: number,
  ) {}

  of(computer: Computer): Permits {
    const latest = this.agents.find(computer.row);
    const known = this.known.get(computer.row);
    if (known && known.latest === latest) return known.permits;
    const permits = this.workOut(computer, latest);
    this.known.set(computer.row, { latest, permits });
    return permits;
  }

  /** Its node has others. */
  differIn(computer: Computer): boolean {
    return computer.node.capacity.proxies && this.of(computer).revision !== computer.reported.permitsRevision;
  }

  /** They differ, and that cannot wait. One with no processes is given them when it starts, so only old ones must go. */
  outdatedIn(computer: Computer): boolean {
    const { row, reported } = computer;
    const hasProcesses = row.state === ComputerState.RUNNING || row.state === ComputerState.HIBERNATED;
    const matters = hasProcesses || (row.state === ComputerState.STOPPED && reported.permitsRevision !== '');
    return matters && this.differIn(computer);
  }

  private workOut({ row, turns: open }: Computer, latest: Agent | undefined): Permits {
    if (!latest) return NONE;
    const credentials = Object.entries({ ...latest.credentials, ...row.credentials }).map(([name, each]) => ({
      ...{ name, value: each.value, hosts: each.hosts, header: headerOf(each) },
      // The same in every computer, since one may be written to a file that is then forked. A web page cannot guess it.
      standIn: `casulo-stand-in-${this.digest(`stand-in ${name}`)}`,
    }));
    const asks = withOwnNetwork(this.agents.of(row), row).network.some((entry) => entry.trim().toLowerCase() === ASK);
    if (!asks && credentials.length === 0) return NONE;

    const turns = asks ? [...open.values()].map((turn) => turn.row) : [];
    const answered = (...answers: Answer[]): string[] =>
      turns.flatMap(({ questions = [] }) =>
        questions.flatMap(({ host, answer }) => (answers.includes(answer) ? host : [])),
      );
    const present = new Set([row.conversationId, ...turns.map((turn) => turn.conversationId)]);
    const lasting = (row.allowedHosts ?? []).flatMap(({ host, conversationId }) =>
      present.has(conversationId) ? host : [],
    );
    const permits = {
      allowed: [...new Set([...lasting, ...answered(Answer.ALLOW_TURN, Answer.ALLOW_CONVERSATION)])],
      declined: [...new Set(answered(Answer.REFUSE))],
      asking: turns.map((turn) => ({
        ...{ turnId: turn.id, hosts: unanswered(turn).map(({ host }) => host) },
        ...{ room: roomForQuestions(turn), busy: turn.state === TurnState.BUSY },
      })),
      holdMs: this.holdMs,
      credentials,
    };
    return { ...permits, revision: this.digest(JSON.stringify(permits)) };
  }

  private digest(text: string): string {
    return createHmac('sha256', this.key).update(text).digest('hex').slice(0, 32);
  }
}
