// The guest: the supervisor that runs commands and moves files inside a computer.
import { stat } from 'node:fs/promises';
import { createServer } from 'node:net';
import { setFlagsFromString } from 'node:v8';
import { InsideServiceDefinition } from '../../shared/generated/casulo/node/v1/inside.js';
import { FileServiceDefinition } from '../../shared/generated/casulo/v1/file.js';
import { Action } from '../../shared/generated/casulo/v1/screen.js';
import { GUEST_SOCKET, GuestServiceDefinition, SOCKET_FOLDER } from '../../shared/guest-protocol.js';
import { createGrpcServer } from '../../shared/rpc/listen.js';
import { grpcHandler } from '../../shared/rpc/port.js';
import { type Handlers, serve } from '../../shared/rpc/serve.js';
import { account } from './account.js';
import { Commands } from './commands.js';
import { capture, InputDevices } from './desktop/actions.js';
import { Browser } from './desktop/browser.js';
import { tunnel } from './desktop/tunnel.js';
import { fileService } from './files/service.js';
import { inputClosed } from './input.js';
import { Kernels } from './kernels/kernels.js';
import { LocalSocket } from './local-socket.js';
import { News } from './news.js';
import { Profile } from './profile/profile.js';
import { Shells } from './shells.js';
import { trust } from './trust.js';

export function start(): void {
  // A small heap, collected in one go. As Node's own flags, these would void its code cache and the guest's.
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString('--no-incremental-marking');
  // Node makes its threads for files at first use, and aborts if the computer has no process left by then.
  void stat('/');
  const [news, browser] = [new News(), new Browser()];
  const localSocket = new LocalSocket(news);
  const options = { onFault: (error: unknown, method: string): void => console.error(method, error) };
  const server = createGrpcServer();
  serve(server, GuestServiceDefinition, guestService(localSocket, news, browser), options);
  serve(server, FileServiceDefinition, fileService, options);
  serve(server, InsideServiceDefinition, insideService(browser), options);
  localSocket.listen(`/${SOCKET_FOLDER}/local.sock`);
  createServer(grpcHandler(server)).listen(`/${SOCKET_FOLDER}/${GUEST_SOCKET}`);
}

function guestService(localSocket: LocalSocket, news: News, browser: Browser): Handlers<GuestServiceDefinition> {
  const shells = new Shells(account);
  const commands = new Commands(shells, news, new Profile(shells, account.home));
  const kernels = new Kernels(commands);
  return {
    async *watch(_, signal) {
      commands.dropShells();
      yield* news.watch(
        {
          ...commands.snapshot(),
          pauses: localSocket.pauses,
          browserAsks: localSocket.browserAsks,
          knowsUsers: true,
          runsCode: true,
        },
        signal,
      );
    },
    ping: () => ({}),
    trust: ({ certificates }) => trust(certificates).then(() => ({})),
    prepareShell: async ({ slot }) => ({ pid: await commands.prepareShell(slot) }),
    async *run(request, signal) {
      const command = await (request.kernel ? kernels.start(request) : commands.run(request));
      yield {};
      if (!request.background || request.follow)
        for await (const output of command.follow({ offset: 0, takeOver: true, replayOnly: false }, signal))
          yield { output };
    },
    async *follow(request, signal) {
      const command = commands.get(request.slot);
      const offset = request.onlyNew ? command.log.end : request.offset;
      if (request.onlyNew) yield {};
      for await (const output of command.follow({ ...request, offset }, signal)) yield { output };
    },
    runCell: (request, signal) => kernels.get(request.slot).run(request, signal),
    interruptCell: ({ slot, cellId }) =>
      kernels
        .get(slot)
        .interrupt(cellId)
        .then(() => ({})),
    async writeInput({ slot, data, close, offset }) {
      const { input } = commands.get(slot);
      if (!input && data.length > 0) throw inputClosed();
      await input?.write(data, close, offset);
      return {};
    },
    resizeTerminal({ slot, size }) {
      if (size) commands.get(slot).shell.resize(size);
      return {};
    },
    async readyBrowser({ url }, signal) {
      const devTools = await browser.ready(signal);
      if (url) await browser.show(devTools, url, signal);
      return { cdpPort: devTools.port, cdpPath: devTools.path };
    },
    answerBrowserAsk(request) {
      localSocket.answerBrowserAsk(request);
      return {};
    },
    answerPause(request) {
      localSocket.answer(request);
      return {};
    },
  };
}

function insideService(browser: Browser): Handlers<InsideServiceDefinition> {
  const input = new InputDevices(browser);
  return {
    tunnel,
    capture: async () => ({ png: await capture() }),
    act: ({ actions }, signal) => input.perform(actions, signal).then(() => ({ complete: true })),
    getDownloads: async () => ({ downloads: await browser.downloads() }),
    beginDownload: ({ url }) => browser.save(url).then(() => ({})),
    async upload({ paths, selector, at }, signal) {
      const click = Action.fromPartial({ action: { $case: 'click', value: { at } } });
      await browser.upload(paths, at ? () => input.perform([click], signal) : selector);
      return {};
    },
  };
}
