import { existsSync } from 'node:fs';
import Docker from 'dockerode';
import { errnoOf, messageOf, SetupError } from '../../shared/errors.js';

const USUAL_SOCKET = '/var/run/docker.sock';
/** Where scripts/engine serves. */
const PRIVATE_SOCKET = '/run/casulo-engine/docker.sock';
const PING_TIMEOUT_MS = 5000;

export interface EngineConnection {
  docker: Docker;
  /** As DOCKER_HOST would name it. */
  dockerHost: string;
}

/** Finds the engine by DOCKER_HOST, else by the caller's hint, else at a known socket, and checks that it answers. */
export async function connectEngine(hint?: string): Promise<EngineConnection> {
  const named = process.env.DOCKER_HOST || hint;
  if (named) return connectTo(named);
  try {
    return await connectTo(`unix://${USUAL_SOCKET}`);
  } catch (error) {
    if (!existsSync(PRIVATE_SOCKET)) throw error;
    return connectTo(`unix://${PRIVATE_SOCKET}`);
  }
}

async function connectTo(dockerHost: string): Promise<EngineConnection> {
  try {
    // dockerode reads any other kind of DOCKER_HOST by itself.
    const docker = new Docker(dockerHost.startsWith('unix://') ? { socketPath: dockerHost.slice(7) } : undefined);
    await docker.listContainers({ limit: 1, abortSignal: AbortSignal.timeout(PING_TIMEOUT_MS) });
    return { docker, dockerHost };
  } catch (error) {
    throw new SetupError(
      errnoOf(error) === 'EACCES'
        ? `This user may not use the Docker engine at ${dockerHost}. Run as root.`
        : `No Docker engine answers at ${dockerHost} (${errnoOf(error) ?? messageOf(error)}). ` +
            'Start Docker, or set DOCKER_HOST to an engine on this host.',
    );
  }
}
