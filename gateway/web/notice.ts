import { type ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { CasuloError } from '../../shared/errors.js';
import type { Log } from '../../shared/log.js';

type Words = [title: string, advice: string, button?: string];

/** A page for whoever followed a link, usually a refusal. Its texts are HTML. */
export class Notice extends Error {
  constructor(
    readonly status: number,
    readonly title: string,
    advice: string,
    /** Unset if only programs read this notice. */
    readonly portuguese?: Words,
    /** The page reloads itself, because the cause may be temporary. */
    readonly retry = false,
    /** The page has a form that sends one file, with this on its button. */
    readonly button?: string,
  ) {
    super(advice);
  }
}

/** A notice whose page reloads itself. */
function temporary(status: number, [title, advice]: Words, portuguese: Words): Notice {
  const again: Words = [portuguese[0], `${portuguese[1]} Esta página tenta de novo sozinha.`];
  return new Notice(status, title, `${advice} This page tries again by itself.`, again, true);
}

export const NOT_FOUND = new Notice(
  404,
  'There is nothing here',
  "This is Casulo's address for screens and previews.",
  ['Não há nada aqui', 'Este é o endereço do Casulo para telas e prévias.'],
);
export const EXPIRED = new Notice(403, 'This link has expired', 'Ask for a new one where you got it.', [
  'Este link expirou',
  'Peça um novo no lugar onde você o recebeu.',
]);
export const INVALID = new Notice(
  403,
  'This link is not valid',
  'It was revoked or altered, or its computer is gone. Ask for a new one.',
  ['Este link não é válido', 'Ele foi revogado ou alterado, ou o computador não existe mais. Peça um novo.'],
);
export const CROWDED = new Notice(
  429,
  'This computer has too many connections',
  'Close some of its pages, and try again.',
  ['Este computador tem conexões demais', 'Feche algumas das páginas dele e tente de novo.'],
);
const FAULT = new Notice(500, 'Something went wrong', "Casulo's log says more.", [
  'Algo deu errado',
  'O log do Casulo tem os detalhes.',
]);
export const STANDBY = temporary(
  503,
  ['This coordinator is standing by', 'It is not the active one.'],
  ['Este coordenador está em espera', 'Ele não é o coordenador ativo.'],
);
export const NO_COORDINATOR = temporary(
  503,
  ['Casulo cannot be reached', 'This gateway has no coordinator, or its token was revoked.'],
  ['Não foi possível acessar o Casulo', 'Este gateway está sem coordenador, ou o token dele foi revogado.'],
);

export function noServer(port: number): Notice {
  return temporary(
    502,
    [`Nothing is listening on port ${port}`, `The computer is running, but no server in it listens on port ${port}.`],
    [
      `Nada está escutando na porta ${port}`,
      `O computador está ligado, mas nenhum servidor nele escuta na porta ${port}.`,
    ],
  );
}

export function noAnswer(port: number): Notice {
  return new Notice(
    502,
    `The server on port ${port} did not answer`,
    'It closed the connection, or does not speak HTTP.',
    [`O servidor na porta ${port} não respondeu`, 'Ele fechou a conexão ou não usa HTTP.'],
  );
}

/** Logs an error that nobody expected. */
export function noticeFor(error: unknown, log: Log): Notice {
  if (error instanceof Notice) return error;
  if (!(error instanceof CasuloError)) {
    log.error({ err: error }, 'an HTTP request failed');
    return FAULT;
  }
  if (error.reason === 'COMPUTER_DISCARDED') return INVALID;
  const full = error.reason === 'NO_CAPACITY';
  return temporary(
    503,
    ['The computer cannot be reached', full ? 'Its host has no room to wake it.' : 'It is not answering.'],
    [
      'Não foi possível acessar o computador',
      full ? 'O servidor dele não tem espaço para acordá-lo.' : 'Ele não está respondendo.',
    ],
  );
}

const HEADERS = { 'content-type': 'text/html; charset=utf-8', 'cache-control': 'no-store' };
/** The page with a form is the only one that shows a user's text. */
const FORM_HEADERS = {
  ...HEADERS,
  'content-security-policy': "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
};

const form = (
  button: string,
): string => `<form method="post" enctype="multipart/form-data" style="display:grid;gap:1rem;justify-items:center">
<input type="file" name="file" required aria-labelledby="title" style="font:inherit;max-width:90vw">
<button style="font:inherit;padding:.4rem 1.5rem">${button}</button></form>
`;

function page(notice: Notice, locale: string): string {
  const translated = /^pt\b/i.test(locale) ? notice.portuguese : undefined;
  const [title, advice, button] = translated ?? [notice.title, notice.message, notice.button];
  return `<!doctype html>
<html lang="${translated ? 'pt-BR' : 'en'}"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">${notice.retry ? '<meta http-equiv="refresh" content="3">' : ''}
<title>${title}</title>
<body style="font:16px/1.5 system-ui,sans-serif;display:grid;place-content:center;min-height:90vh;text-align:center">
<h1 id="title" style="font-size:1.25rem;margin:0">${title}</h1><p style="max-width:28rem;opacity:.7;overflow-wrap:anywhere">${advice}</p>
${button ? form(button) : ''}`;
}

/** With no computer to give a locale, the page follows the browser's first language. */
export function sendNotice(
  response: ServerResponse,
  notice: Notice,
  locale = response.req.headers['accept-language'] ?? '',
): void {
  if (response.headersSent) return void response.destroy();
  // A writeHead that threw has left its own status text behind.
  response
    .writeHead(notice.status, STATUS_CODES[notice.status], notice.button ? FORM_HEADERS : HEADERS)
    .end(page(notice, locale));
}

/** For a request to upgrade, which has no response object. No browser shows this page. */
export function sendNoticeRaw(socket: Duplex, notice: Notice): void {
  const head = `HTTP/1.1 ${notice.status} ${STATUS_CODES[notice.status]}\r\nconnection: close\r\ncontent-type: ${HEADERS['content-type']}`;
  socket.end(`${head}\r\n\r\n${page(notice, 'en')}`, () => socket.destroy());
}
