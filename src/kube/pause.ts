export { pause } from '../runtime/abort.ts';
