import type { Size } from '../../shared/api.js';

export type ContainerState = 'created' | 'running' | 'paused' | 'exited';

export interface Container {
  state: ContainerState;
  /** The host's id for its first process, while it has one. */
  pid: number;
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
  /** The sizes that have an image, with the limits from its labels, and a text that changes when any image does. */
  images(): Promise<{ sizes: Size[]; version: string }>;
  list(): Promise<Map<string, ContainerState>>;
  inspect(computerId: string): Promise<Container | undefined>;
  /** From the size's own image, unless a move names another. */
  create(computerId: string, size: Size, image?: string): Promise<void>;
  /** With no network, since what first runs in it is the computer's own to change. Nobody else can start it. */
  start(computerId: string): Promise<void>;
  /** Sets what a started one may reach, and only then gives it a network. `unused`: only its image has ever run in it. */
  fence(computerId: string, network: readonly string[], unused: boolean): Promise<void>;
  pause(computerId: string): Promise<void>;
  unpause(computerId: string): Promise<void>;
  /** Returns once nothing runs in it. */
  kill(computerId: string): Promise<void>;
  setLimits(computerId: string, size: Size): Promise<void>;
  /** Deletes it and its files, if it exists. */
  remove(computerId: string): Promise<void>;
  /** The host's folder with its changes to its image, if the engine keeps one. It may run the container for a moment. */
  layerOf(computerId: string): Promise<string | undefined>;
  /** Resolves once it listens. */
  events(signal: AbortSignal): Promise<AsyncIterable<EngineEvent>>;
}
