import { type Command, Option } from 'commander';
import { connectFlags, jsonFlag, withFlags } from '../flags.js';
import { labels, nonEmpty } from '../values.js';

/** An action that is the named export of a module. Commander passes it the arguments, then the flags. */
export function load<Name extends string>(
  module: () => Promise<Record<NoInfer<Name>, (...parameters: never[]) => Promise<void>>>,
  name: Name,
): (...parameters: unknown[]) => Promise<void> {
  return async (...parameters) => (await module())[name](...(parameters as never[]));
}

export const agentFlag = (): Option[] => [
  new Option('-a, --agent <id>', "the conversation's agent").env('CASULO_AGENT').argParser(nonEmpty).default('default'),
];

export const acceptLossFlag = (): Option =>
  new Option('--accept-loss', 'if its host was lost with work that is not saved, go on without that work');

export const labelFilter = (): Option =>
  new Option('--label <NAME=value>', 'only those with this label; may be repeated').argParser(labels);

/** For a command that begins turns. */
export const labelling = (command: Command): Command =>
  command
    .option('--label <NAME=value>', 'label the turn, its computer and later turns; NAME= takes one off', labels)
    .option('--turn-label <NAME=value>', 'label this turn alone; both may be repeated', labels);

/** A command that calls the coordinator, and can answer in JSON. */
export const reporting = (command: Command): Command => withFlags(command, jsonFlag(), connectFlags());

/** A command whose first argument is a conversation. */
export function about(parent: Command, name: string, description: string, json = false): Command {
  const command = parent.command(name).description(description).argument('<conversation>', "the conversation's id");
  return withFlags(command, agentFlag(), json ? jsonFlag() : [], connectFlags());
}
