// The public contract, under one import.
export * from './generated/casulo/v1/agent.js';
export * from './generated/casulo/v1/cause.js';
export * from './generated/casulo/v1/checkpoint.js';
export * from './generated/casulo/v1/computer.js';
export * from './generated/casulo/v1/environment.js';
export * from './generated/casulo/v1/event.js';
export * from './generated/casulo/v1/file.js';
export * from './generated/casulo/v1/network.js';
export * from './generated/casulo/v1/process.js';
export * from './generated/casulo/v1/turn.js';
export * from './generated/casulo/v1/screen.js';
export * from './generated/casulo/v1/fleet.js';
export * from './generated/casulo/v1/store.js';
export * from './generated/casulo/v1/token.js';
