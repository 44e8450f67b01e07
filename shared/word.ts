/** An enum's value as a word: COMPUTER_STATE_RUNNING is "running". */
export function word(value: string): string {
  return value
    .replace(
      /^(COMPUTER_STATE|TURN_STATE|CAUSE|START|AGENT_KIND|WAIT_REASON|PROCESS_ROLE|CHANGE_KIND|NODE_STATE|ADMISSION|TOKEN_ROLE)_/,
      '',
    )
    .replaceAll('_', ' ')
    .toLowerCase();
}
