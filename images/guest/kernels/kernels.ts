import { createServer, type Server, type Socket } from 'node:net';
import { CODE_LIMITS } from '../../../shared/code-limits.js';
import { CasuloError } from '../../../shared/errors.js';
import { GUEST_MOUNT, type RunRequest, SOCKET_FOLDER } from '../../../shared/guest-protocol.js';
import type { Command } from '../command.js';
import type { Commands } from '../commands.js';
import { Kernel, type KernelNews } from './kernel.js';

const SOCKET = `/${SOCKET_FOLDER}/kernel.sock`;
/** A result is in base64. */
const LINE_BYTES = 2 * CODE_LIMITS.resultBytes;
const FIRST_LINE_BYTES = 256;

/** The computer's kernels, and the socket to which each connects. */
export class Kernels {
  private server?: Server;

  constructor(private readonly commands: Commands) {}

  async start(request: RunRequest): Promise<Command> {
    this.server ??= this.listen();
    const { resultBytes, tableRows } = CODE_LIMITS;
    const line = `exec python3 -u ${GUEST_MOUNT}/kernel.py ${SOCKET} ${request.slot} ${resultBytes} ${tableRows}`;
    const command = await this.commands.run({ ...request, command: line });
    command.tap = new Kernel(command);
    return command;
  }

  get(slot: string): Kernel {
    const { tap } = this.commands.get(slot);
    if (tap instanceof Kernel) return tap;
    throw new CasuloError('PROCESS_NOT_FOUND', 'This command is not a kernel.');
  }

  private listen(): Server {
    const server = createServer((socket) => this.serve(socket));
    server.maxConnections = 2 * CODE_LIMITS.kernelsPerComputer;
    // A kernel that cannot connect says so as it exits.
    server.on('error', () => (this.server = undefined));
    return server.listen({ path: SOCKET, readableAll: true, writableAll: true });
  }

  private serve(socket: Socket): void {
    let kernel: Kernel | undefined;
    let unread = '';
    const hear = (line: string): void => {
      const news = JSON.parse(line) as KernelNews;
      if (kernel) return kernel.hear(news, line.length);
      kernel = this.get(news.slot ?? '');
      if (!kernel.connect(socket)) throw new Error('the kernel has a connection');
    };
    socket.on('error', () => undefined);
    socket.setEncoding('utf8').on('data', (text: string) => {
      const lines = text.split('\n');
      lines[0] = unread + (lines[0] ?? '');
      unread = lines.pop() ?? '';
      try {
        for (const line of lines) hear(line);
        if (unread.length > (kernel ? LINE_BYTES : FIRST_LINE_BYTES)) socket.destroy();
      } catch {
        // Any program in the computer can connect, and say anything.
        socket.destroy();
      }
    });
  }
}
