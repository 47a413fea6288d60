package share

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"time"
)

// memberName is the name in every member's certificate.
const memberName = "member.stagefs.invalid"

// derive makes a secret for one purpose from the job's key.
func derive(key []byte, purpose string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

// tlsConfig is for both ends. Every member derives the same certificate, and trusts no other.
// It is valid at all times, since the nodes' clocks may differ.
func tlsConfig(key []byte) (*tls.Config, error) {
	private := ed25519.NewKeyFromSeed(derive(key, "tls"))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{memberName},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(encoded)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: private}},
		RootCAs:      trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
		ServerName: memberName, MinVersion: tls.VersionTLS13,
	}, nil
}
