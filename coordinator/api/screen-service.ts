import { type Action, MouseButton, type Point, type Screen, type ScreenServiceDefinition } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS, SCREEN } from '../../shared/limits.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { openBrowser } from '../computers/browser.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import type { Links } from '../links/links.js';
import type { NodeLink } from '../nodes/node.js';
import { checkOptionalText, checkText, invalid } from './checks.js';

export function screenService(core: Core, links: Links): Handlers<ScreenServiceDefinition> {
  const { registry, access } = core;
  const usable = (id: string): Promise<Computer> => registry.usable(checkText('computer_id', id));

  function screenOf(computer: Computer | undefined): Screen | undefined {
    if (!computer?.row.screenId) return undefined;
    const expireTime = links.expiry();
    const [viewUrl, controlUrl] = [links.url(computer, 'view', expireTime), links.url(computer, 'control', expireTime)];
    return { id: computer.row.screenId, viewUrl, controlUrl, expireTime, ...SCREEN };
  }

  async function onScreen<T>(id: string, step: (link: NodeLink) => Promise<T>): Promise<T> {
    if ((await usable(id)).row.screenId) return access.call(id, step);
    throw new CasuloError(
      'SCREEN_NOT_RUNNING',
      'The computer has no screen. Start one with OpenBrowser or "casulo browser open".',
    );
  }

  return {
    async openBrowser({ computerId, url }) {
      checkOptionalText('url', url, LIMITS.urlBytes);
      if (url && (!URL.canParse(url) || /^localhost:\d/i.test(url))) {
        throw invalid(`${quoted(url)} is no URL. Begin it with its scheme, http:// or https://.`);
      }
      const computer = await usable(computerId);
      const { reused } = await openBrowser(core, computerId, url);
      return { screen: screenOf(computer), cdpUrl: links.url(computer, 'cdp', links.expiry()), reused };
    },

    async getScreen({ computerId }) {
      await registry.row(checkText('computer_id', computerId));
      return { screen: screenOf(registry.find(computerId)) };
    },

    takeScreenshot: (request, signal) =>
      onScreen(request.computerId, ({ inside }) => inside.capture(request, { signal })),

    performActions(request, signal) {
      checkActions(request.actions);
      return onScreen(request.computerId, ({ inside }) => inside.act(request, { signal }));
    },

    async exposePort({ computerId, port }) {
      if (port < 1 || port > 65535) throw invalid(`port is ${port}, and must be from 1 to 65535.`);
      const expireTime = links.expiry();
      return { url: links.url(await usable(computerId), 'preview', expireTime, port), expireTime };
    },

    async revokeLinks({ computerId }) {
      await registry.row(checkText('computer_id', computerId));
      const computer = registry.find(computerId);
      if (!computer) return {};
      await registry.locked(computer, () =>
        registry.change(computer, (change) => change.update({ linkEpoch: (change.computer.linkEpoch ?? 0) + 1 })),
      );
      return {};
    },
  };
}

function checkActions(actions: Action[]): void {
  if (actions.length < 1 || actions.length > LIMITS.actions) throw invalid(`Give from 1 to ${LIMITS.actions} actions.`);
  const typed = actions.map(({ action }) => (action?.$case === 'type' ? action.value : ''));
  checkOptionalText('The text to type', typed.join(''), LIMITS.typedBytes);
  actions.forEach(checkAction);
}

function checkAction({ action }: Action): void {
  switch (action?.$case) {
    case undefined:
      throw invalid('An action is empty. Set one of move, click, drag, scroll, type and press.');
    case 'move':
      return checkPoints(action.value);
    case 'click':
      if (action.value.button === MouseButton.UNRECOGNIZED) throw invalid('button must be LEFT, MIDDLE or RIGHT.');
      if (action.value.count > 3) throw invalid('A click has a count of 1, 2 or 3.');
      return checkPoints(action.value.at);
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
      if (/^\w{1,32}(\+\w{1,32}){0,4}$/.test(action.value)) return;
      throw invalid(`${quoted(action.value)} is no key. Give one name or chord, such as Return, ctrl+l or ctrl+minus.`);
    case 'type':
      return;
  }
}

function checkPoints(...points: (Point | undefined)[]): void {
  const outside = points.find((point) => point && (point.x >= SCREEN.width || point.y >= SCREEN.height));
  if (outside)
    throw invalid(
      `The point ${outside.x}, ${outside.y} is off the screen, which is ${SCREEN.width} by ${SCREEN.height}.`,
    );
}
