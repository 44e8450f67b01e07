export const DEFAULT_TENANT = 'default';
/** Of a call. It names the tenant that an admin acts in. */
export const TENANT_HEADER = 'casulo-tenant';
/** Such an id is safe in a header, as one token of a NATS subject, and before a slash in a key. */
export const TENANT_ID = /^[a-z\d][a-z\d_-]{0,62}$/;
export const TENANT_ID_RULE = 'Use up to 63 lower-case letters, digits, - and _, with a letter or digit first.';
