// The installation's own certificate authority, which vouches for coordinators and nodes to each other.
import 'reflect-metadata';
import { createPrivateKey, generateKeyPairSync } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import { COORDINATOR_NAME, type Credentials } from '../../shared/certificates.js';
import type { Store } from '../store/store.js';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;
/** A node is shut out by revoking it, which takes effect at once, so nothing is gained by letting certificates lapse. */
const LIFETIME_MS = 30 * 365 * DAY_MS;

type Stored = Pick<Credentials, 'cert' | 'key'>;

export class Authority {
  private constructor(
    private readonly own: x509.X509Certificate,
    private readonly signingKey: CryptoKey,
  ) {}

  static async open(store: Store): Promise<Authority> {
    const { cert, key } = await store.secret('authority', () => createRoot(store.installationId));
    return new Authority(new x509.X509Certificate(cert), await importSigningKey(key));
  }

  get certificate(): string {
    return this.own.toString('pem');
  }

  /** With the authority's own certificate in the chain, where a joining node finds it by its fingerprint. */
  async coordinatorCredentials(): Promise<Credentials> {
    const { publicKey, key } = newKeys();
    const cert = await this.issue(COORDINATOR_NAME, COORDINATOR_NAME, publicKey);
    return { ca: this.certificate, cert: `${cert}\n${this.certificate}`, key };
  }

  async issue(commonName: string, serverName: string, publicKey: Uint8Array): Promise<string> {
    const certificate = await x509.X509CertificateGenerator.create({
      subject: [{ CN: [commonName] }],
      issuer: this.own.subjectName,
      // A host's clock may be well behind.
      notBefore: this.own.notBefore,
      notAfter: this.own.notAfter,
      publicKey: new x509.PublicKey(new Uint8Array(publicKey)),
      signingKey: this.signingKey,
      signingAlgorithm: ALGORITHM,
      extensions: [
        new x509.BasicConstraintsExtension(false, undefined, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
        new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: serverName }]),
      ],
    });
    return certificate.toString('pem');
  }
}

async function createRoot(installationId: string): Promise<Stored> {
  const { publicKey, key } = newKeys();
  const name = [{ CN: [`Casulo ${installationId}`] }];
  const certificate = await x509.X509CertificateGenerator.create({
    subject: name,
    issuer: name,
    notBefore: new Date(Date.now() - 365 * DAY_MS),
    notAfter: new Date(Date.now() + LIFETIME_MS),
    publicKey: new x509.PublicKey(new Uint8Array(publicKey)),
    signingKey: await importSigningKey(key),
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });
  return { cert: certificate.toString('pem'), key };
}

function newKeys(): { publicKey: Buffer; key: string } {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: ALGORITHM.namedCurve });
  return {
    publicKey: publicKey.export({ type: 'spki', format: 'der' }),
    key: privateKey.export({ type: 'pkcs8', format: 'pem' }).toString(),
  };
}

function importSigningKey(pem: string): Promise<CryptoKey> {
  const der = createPrivateKey(pem).export({ type: 'pkcs8', format: 'der' });
  return crypto.subtle.importKey('pkcs8', new Uint8Array(der), ALGORITHM, false, ['sign']);
}
