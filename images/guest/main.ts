// The guest: the supervisor that runs commands and moves files inside a computer.
import { ServerCredentials } from '@grpc/grpc-js';
import { FileServiceDefinition } from '../../shared/generated/casulo/v1/file.js';
import { GUEST_SOCKET, GuestServiceDefinition, SOCKET_FOLDER } from '../../shared/guest-protocol.js';
import { bind, createGrpcServer } from '../../shared/rpc/listen.js';
import { type Handlers, serve } from '../../shared/rpc/serve.js';
import { account } from './account.js';
import { Commands } from './commands.js';
import { fileService } from './files.js';
import { inputClosed } from './input.js';
import { News } from './news.js';
import { Shells } from './shells.js';
import { TurnSocket } from './turn-socket.js';

const news = new News();
const commands = new Commands(new Shells(account), news);
const turnSocket = new TurnSocket(news);

const guestService: Handlers<GuestServiceDefinition> = {
  async *watch(_, signal) {
    commands.dropShells();
    yield* news.watch({ ...commands.snapshot(), pauses: turnSocket.pauses }, signal);
  },
  prepareShell: async ({ slot }) => ({ pid: await commands.prepareShell(slot) }),
  async *run(request, signal) {
    const command = commands.run(request);
    yield {};
    if (!request.background) for await (const output of command.follow(0, true, signal)) yield { output };
  },
  async *follow({ slot, offset, takeOver }, signal) {
    for await (const output of commands.get(slot).follow(offset, takeOver, signal)) yield { output };
  },
  async writeInput({ slot, data, close, offset }) {
    const { input } = commands.get(slot);
    if (!input && data.length > 0) throw inputClosed();
    await input?.write(data, close, offset);
    return {};
  },
  answerPause(request) {
    turnSocket.answer(request);
    return {};
  },
};

const options = { onFault: (error: unknown, method: string): void => console.error(method, error) };
const server = createGrpcServer();
serve(server, GuestServiceDefinition, guestService, options);
serve(server, FileServiceDefinition, fileService(), options);
turnSocket.listen(`/${SOCKET_FOLDER}/turn.sock`);
void bind(server, `unix:/${SOCKET_FOLDER}/${GUEST_SOCKET}`, ServerCredentials.createInsecure());
