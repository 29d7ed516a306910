export { buildProduct as setup } from './product.ts';
