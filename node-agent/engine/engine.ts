import type { Size } from '../../shared/api.js';

/** Where a container's root comes from. */
export interface Root {
  disk: string;
  /** The folder of the image's files, and the image's variables. */
  image: string;
  env: string[];
  /** The runtime makes this a link to the file that has the id of the container's first process. */
  pidLink: string;
  /** What the disk can hold, which is less than was asked for if it could not grow. */
  allowanceBytes: number;
}

export type ContainerState = 'running' | 'paused' | 'exited';

export interface Container {
  state: ContainerState;
  /** The host's id for its first process, while it has one. */
  pid: number;
}

export interface Listed {
  state: ContainerState;
  /** It holds no files. Those that version 0.1 made do. */
  disposable: boolean;
}

/** The action of an event that is about no computer: an image got or lost a name. */
export const IMAGE_EVENT = 'image';

export interface EngineEvent {
  computerId: string;
  /** Docker's word: `die`, `kill`, `oom`, `pause` and so on. */
  action: string;
}

/** The container engine, as the node agent needs it. It sees only this node's containers, by computer id. */
export interface Engine {
  list(): Promise<Map<string, Listed>>;
  inspect(computerId: string): Promise<Container | undefined>;
  /**
   * Starts a new container, in place of any that the computer had. It has no network, since what first runs in it is the
   * computer's own to change. Nobody else can start it.
   */
  run(computerId: string, size: Size, limits: Size, root: Root): Promise<void>;
  /** Sets what a started one may reach, starts its proxy unless that runs, and only then gives it a network. */
  setFirewall(computerId: string, network: readonly string[]): Promise<void>;
  pause(computerId: string): Promise<void>;
  unpause(computerId: string): Promise<void>;
  /** Returns once nothing runs in it. For a container that holds files, and so cannot be removed. */
  kill(computerId: string): Promise<void>;
  setLimits(computerId: string, size: Size): Promise<void>;
  /** Kills and deletes it, if it exists. */
  /** With `hurry`, it resolves once the processes are gone and the computer can have another container. */
  remove(computerId: string, how?: { hurry: boolean }): Promise<void>;
  /** The end of what its guest printed. */
  lastWords(computerId: string): Promise<string>;
  /** Resolves once it listens. */
  events(signal: AbortSignal): Promise<AsyncIterable<EngineEvent>>;
}
