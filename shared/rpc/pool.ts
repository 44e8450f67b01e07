import * as grpc from '@grpc/grpc-js';
import { Connection, type Peer } from './connection.js';
import { isRefusal } from './status.js';

/**
 * Node's HTTP/2 closes a connection, with every call on it, after a burst of 1,000 resets, and a cancelled call is a
 * reset. With nghttp2 1.67 and 1.68 it also does so after 1,000 frames that arrive for calls already cancelled. Node 20
 * has no setting for the one, and no Node for the other.
 */
const ALLOWED_FRAMES = 960;
const FRAME_BYTES = 16_384;
/** The reset itself, headers, trailers and a few short messages. */
const OTHER_FRAMES = 8;
const IDLE_CONNECTIONS = 8;

interface Member {
  connection: Connection;
  /** The frames that its cancelled calls may have cost. */
  spent: number;
  /** What its open calls would cost if they were cancelled. */
  reserved: number;
}

/** Connections to one peer, none of which is given more calls than it could survive the cancelling of. */
export class Pool {
  private readonly members = new Set<Member>();

  constructor(
    private readonly peer: Peer,
    private readonly windowBytes: number,
  ) {}

  /** `streamed`: its answers may fill a window. */
  start<Call extends grpc.Call>(streamed: boolean, make: (client: grpc.Client) => Call): Call {
    const cost = OTHER_FRAMES + (streamed ? Math.ceil(this.windowBytes / FRAME_BYTES) : 0);
    const member = this.withRoomFor(cost);
    const call = member.connection.start(make);
    member.reserved += cost;
    call.once('status', (status: grpc.StatusObject) => {
      member.reserved -= cost;
      if (wasReset(status)) member.spent += cost;
      if (member.reserved > 0 || !(wornOut(member) || this.hasSpares())) return;
      this.members.delete(member);
      member.connection.close();
    });
    return call;
  }

  close(): void {
    for (const { connection } of this.members) connection.close();
    this.members.clear();
  }

  private withRoomFor(cost: number): Member {
    for (const member of this.members)
      if (!wornOut(member) && member.spent + member.reserved + cost <= ALLOWED_FRAMES) return member;
    const member = { connection: new Connection(this.peer, this.windowBytes), spent: 0, reserved: 0 };
    this.members.add(member);
    return member;
  }

  private hasSpares(): boolean {
    if (this.members.size <= IDLE_CONNECTIONS) return false;
    return [...this.members].filter(({ reserved }) => reserved === 0).length > IDLE_CONNECTIONS;
  }
}

/** It takes no more calls, and closes after its last. */
function wornOut({ spent }: Member): boolean {
  return spent > 0.75 * ALLOWED_FRAMES;
}

/** Neither the server nor a broken connection ended the call. */
function wasReset(status: grpc.StatusObject): boolean {
  return status.code !== grpc.status.OK && status.code !== grpc.status.UNAVAILABLE && !isRefusal(status);
}
