import {
  type Action,
  type ButtonChange,
  type ExposePortResponse,
  type Hold,
  MouseButton,
  type Point,
  type Screen,
  type ScreenServiceDefinition,
} from '../../shared/api.js';
import { toMs } from '../../shared/clock.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import { LIMITS, SCREEN } from '../../shared/limits.js';
import { openBrowser } from './browser.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import type { Links } from '../links/links.js';
import type { NodeLink } from '../nodes/node.js';
import { checkOptionalText, checkText, invalid } from '../checks.js';
import type { Audit } from './audit.js';
import type { Caller, Served } from './gate.js';

/** What every guest and node agent can do. They drop any other action that they do not know. */
const BASIC_ACTIONS = new Set(['move', 'click', 'drag', 'scroll', 'type', 'press']);

const END_PASSES_MS = 2000;

export function screenService(core: Core, links: Links, audit: Audit): Served<ScreenServiceDefinition> {
  const { registry, access, workers } = core;
  const usable = (id: string): Promise<Computer> => registry.usable(checkText('computer_id', id));

  async function screenOf(computer: Computer | undefined, caller: Caller): Promise<Screen | undefined> {
    if (!computer?.row.screenId) return undefined;
    const expireTime = links.expiry();
    const [viewUrl, controlUrl] = [links.url(computer, 'view', expireTime), links.url(computer, 'control', expireTime)];
    const screen = { id: computer.row.screenId, viewUrl, controlUrl, expireTime, ...SCREEN };
    await audit.link(caller, computer.row, { kind: 'screen', port: 0, expireTime });
    return screen;
  }

  async function linkTo(
    computer: Computer,
    caller: Caller,
    kind: 'cdp' | 'preview',
    port = 0,
  ): Promise<ExposePortResponse> {
    const expireTime = links.expiry();
    const url = links.url(computer, kind, expireTime, port);
    await audit.link(caller, computer.row, { kind, port, expireTime });
    return { url, expireTime };
  }

  async function onScreen<T>(id: string, step: (link: NodeLink) => Promise<T>): Promise<T> {
    if ((await usable(id)).row.screenId) return access.call(id, step);
    throw new CasuloError(
      'SCREEN_NOT_RUNNING',
      'The computer has no screen. Start one with OpenBrowser or "casulo browser open".',
    );
  }

  return {
    async openBrowser({ computerId, url }, _, caller) {
      if (url) checkUrl(url);
      const computer = await usable(computerId);
      const { reused } = await openBrowser(core, computerId, url);
      const [screen, { url: cdpUrl }] = await Promise.all([
        screenOf(computer, caller),
        linkTo(computer, caller, 'cdp'),
      ]);
      return { screen, cdpUrl, reused };
    },

    async getScreen({ computerId }, _, caller) {
      await registry.row(checkText('computer_id', computerId));
      return { screen: await screenOf(registry.find(computerId), caller) };
    },

    takeScreenshot: (request, signal) =>
      onScreen(request.computerId, ({ inside }) => inside.capture(request, { signal })),

    async performActions(request, signal) {
      checkActions(request.actions);
      const { complete } = await onScreen(request.computerId, ({ inside }) => inside.act(request, { signal }));
      const dropped = request.actions.findIndex(({ action }) => !BASIC_ACTIONS.has(action?.$case ?? ''));
      if (complete || dropped < 0) return {};
      throw new CasuloError(
        'UNSUPPORTED',
        `This computer cannot hold a button or a key down ${UNTIL_UPGRADED}. It stopped before action ${dropped + 1}.`,
      );
    },

    startDownload(request, signal) {
      checkUrl(request.url);
      return onScreen(request.computerId, ({ inside }) => inside.beginDownload(request, { signal })).catch(
        tooOld('download a URL'),
      );
    },

    listDownloads: (request, signal) =>
      onScreen(request.computerId, ({ inside }) => inside.getDownloads(request, { signal })).catch(
        tooOld('list downloads, which are in ~/Downloads,'),
      ),

    uploadFiles(request, signal) {
      const { computerId, paths, selector, at } = request;
      if (paths.length < 1 || paths.length > LIMITS.uploadedFiles)
        throw invalid(`Give from 1 to ${LIMITS.uploadedFiles} paths.`);
      for (const path of paths) checkText('A path', path, LIMITS.pathBytes);
      checkOptionalText('selector', selector);
      if (selector && at) throw invalid('Give either selector or at, not both.');
      checkPoints(at);
      const upload = { ...request, selector: selector || 'input[type=file]' };
      return onScreen(computerId, ({ inside }) => inside.upload(upload, { signal })).catch(tooOld('upload files'));
    },

    async exposePort({ computerId, port }, _, caller) {
      if (port < 1 || port > 65535) throw invalid(`port is ${port}, and must be from 1 to 65535.`);
      return linkTo(await usable(computerId), caller, 'preview', port);
    },

    async revokeLinks({ computerId }, _, { actor }) {
      await registry.row(checkText('computer_id', computerId));
      const computer = await registry.recall(computerId);
      if (!computer) return {};
      await workers.run(computer, (worker) =>
        worker.change((change) => {
          change.update({ linkEpoch: (change.computer.linkEpoch ?? 0) + 1 });
          if (!computer.discarded) change.emit('link.revoked', { actor });
        }),
      );
      // Gateways cut their own connections. The node does too, in case one has not heard.
      if (core.nodes.answering(computer.node))
        await computer.node.link?.node.endPasses({ computerId }, { timeoutMs: END_PASSES_MS }).catch(() => undefined);
      return {};
    },
  };
}

const UNTIL_UPGRADED = 'until its node agent is upgraded and it has started again';

function tooOld(what: string): (error: unknown) => never {
  return (error) => {
    if (!hasReason(error, 'UNSUPPORTED')) throw error;
    throw new CasuloError('UNSUPPORTED', `This computer cannot ${what} ${UNTIL_UPGRADED}.`);
  };
}

function checkUrl(url: string): void {
  checkText('url', url, LIMITS.urlBytes);
  if (URL.canParse(url) && !/^localhost:\d/i.test(url)) return;
  throw invalid(`${quoted(url)} is no URL. Begin it with its scheme, http:// or https://.`);
}

function checkActions(actions: Action[]): void {
  if (actions.length < 1 || actions.length > LIMITS.actions) throw invalid(`Give from 1 to ${LIMITS.actions} actions.`);
  const typed = actions.map(({ action }) => (action?.$case === 'type' ? action.value : ''));
  checkOptionalText('The text to type', typed.join(''), LIMITS.typedBytes);
  actions.forEach(checkAction);
  const heldMs = actions.map(({ action }) => (action?.$case === 'hold' ? heldFor(action.value) : 0));
  if (heldMs.reduce((sum, ms) => sum + ms) > LIMITS.heldSeconds * 1000) {
    throw invalid(`Keys can be held for at most ${LIMITS.heldSeconds} s in one call.`);
  }
}

function checkAction({ action }: Action): void {
  switch (action?.$case) {
    case undefined:
      throw invalid(
        'An action is empty. Set one of move, click, drag, scroll, type, press, mouse_down, mouse_up, hold, key_down and key_up.',
      );
    case 'move':
      return checkPoints(action.value);
    case 'click':
      if (action.value.count > 3) throw invalid('A click has a count of 1, 2 or 3.');
      return checkButton(action.value);
    case 'mouseDown':
    case 'mouseUp':
      return checkButton(action.value);
    case 'drag':
      if (!action.value.from || !action.value.to) throw invalid('A drag needs both from and to.');
      return checkPoints(action.value.from, action.value.to);
    case 'scroll': {
      const notches = Math.abs(action.value.down) + Math.abs(action.value.right);
      if (notches < 1 || notches > LIMITS.scrollNotches) {
        throw invalid(`A scroll is from 1 to ${LIMITS.scrollNotches} notches of the wheel, not pixels.`);
      }
      return checkPoints(action.value.at);
    }
    case 'press':
    case 'keyDown':
    case 'keyUp':
      return checkKeys(action.value);
    case 'hold':
      if (heldFor(action.value) <= 0) throw invalid('A hold needs a duration above zero.');
      return checkKeys(action.value.keys);
    case 'type':
      return;
  }
}

const heldFor = ({ duration }: Hold): number => (duration ? toMs(duration) : 0);

function checkKeys(keys: string): void {
  if (/^\w{1,32}(\+\w{1,32}){0,4}$/.test(keys)) return;
  throw invalid(`${quoted(keys)} is no key. Give one name or chord, such as Return, ctrl+l or ctrl+minus.`);
}

function checkButton({ at, button }: ButtonChange): void {
  if (button === MouseButton.UNRECOGNIZED) throw invalid('button must be LEFT, MIDDLE or RIGHT.');
  checkPoints(at);
}

function checkPoints(...points: (Point | undefined)[]): void {
  const outside = points.find((point) => point && (point.x >= SCREEN.width || point.y >= SCREEN.height));
  if (outside)
    throw invalid(
      `The point ${outside.x}, ${outside.y} is off the screen, which is ${SCREEN.width} by ${SCREEN.height}.`,
    );
}
