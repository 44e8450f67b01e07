const ENGLISH = {
  connecting: 'Connecting…',
  live: 'Live',
  inControl: 'You are in control',
  hibernated: 'The computer is asleep. It wakes when the agent works again.',
  wakeable: 'The computer is asleep. Click or type to wake it.',
  stopped: 'The computer is stopped. The picture returns when its browser opens again.',
  closed: 'The browser is not open.',
  reconnecting: 'Reconnecting…',
  ended: 'This link is no longer valid.',
};

export type Phrase = keyof typeof ENGLISH;

const PORTUGUESE: Record<Phrase, string> = {
  connecting: 'Conectando…',
  live: 'Ao vivo',
  inControl: 'Você está no controle',
  hibernated: 'O computador está hibernando. Ele acorda quando o agente voltar a trabalhar.',
  wakeable: 'O computador está hibernando. Clique ou digite para acordá-lo.',
  stopped: 'O computador está desligado. A imagem volta quando o navegador abrir de novo.',
  closed: 'O navegador não está aberto.',
  reconnecting: 'Reconectando…',
  ended: 'Este link não é mais válido.',
};

export function say(phrase: Phrase, locale: string): string {
  return (locale.toLowerCase() === 'pt-br' ? PORTUGUESE : ENGLISH)[phrase];
}
