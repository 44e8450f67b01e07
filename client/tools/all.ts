import { BROWSER_TOOLS } from './browser.js';
import { FILE_TOOLS } from './files.js';
import { PYTHON_TOOLS } from './python.js';
import { SHELL_TOOLS } from './shell.js';

/** Those that need nothing but a computer. */
export const COMPUTER_TOOLS = { ...SHELL_TOOLS, ...PYTHON_TOOLS, ...FILE_TOOLS, ...BROWSER_TOOLS };
