package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
)

// NodeIdentity returns the credentials that a kubelet of this name would have, for a node that is only simulated.
func (c *Cluster) NodeIdentity(name string) (*rest.Config, error) {
	ca, caErr := tls.LoadX509KeyPair(filepath.Join(c.dir, "pki/ca.crt"), filepath.Join(c.dir, "pki/ca.key"))
	key, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(caErr, keyErr); err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:   pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}},
		NotBefore: ca.Leaf.NotBefore, NotAfter: time.Now().Add(24 * time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(c.RESTConfig)
	config.CertData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	config.KeyData, err = keyutil.MarshalPrivateKeyToPEM(key)
	return config, err
}
