//! The server's side of SCRAM (RFC 5802 and 7677), with no I/O, clock or randomness of its own.
//!
//! ```text
//! client: n,,n=<user>,r=<nonce>                       ClientFirst::parse
//! server: r=<nonce><ours>,s=<salt>,i=<iterations>     ClientFirst::challenge
//! client: c=<first header>,r=<both nonces>,p=<proof>  Challenge::verify
//! server: v=<signature>
//! ```
//!
//! As in Kafka, there is no channel binding, and names and passwords are UTF-8 with no SASLprep.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::Refusal;
use crate::verifier::{Hash, Verifier};

/// The client's first message.
pub(crate) struct ClientFirst<'a> {
    pub name: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

impl<'a> ClientFirst<'a> {
    pub(crate) fn parse(message: &'a str) -> Result<Self, Refusal> {
        let malformed = Refusal::Malformed("this is not the first message of SCRAM");
        let mut parts = message.splitn(3, ',');
        let binding = parts.next().ok_or(malformed)?;
        let acting_as = parts.next().ok_or(malformed)?;
        let bare = parts.next().ok_or(malformed)?;
        match binding {
            "n" | "y" => {}
            _ if binding.starts_with("p=") => {
                return Err(Refusal::Malformed("channel binding is not offered"));
            }
            _ => return Err(malformed),
        }
        let mut fields = bare.split(',');
        let mut field = |prefix| fields.next().and_then(|field| field.strip_prefix(prefix)).ok_or(malformed);
        let name = field("n=")?;
        let nonce = field("r=")?;
        if nonce.is_empty() {
            return Err(malformed);
        }
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(name) {
            return Err(Refusal::ACTING_AS_ANOTHER);
        }
        let name = name.replace("=2C", ",").replace("=3D", "=");
        Ok(Self { name, header: &message[..message.len() - bare.len()], bare, nonce })
    }

    /// The state in which to wait for the client's proof, and the server's first message.
    pub(crate) fn challenge(self, hash: Hash, verifier: Verifier, our_nonce: &str) -> (Challenge, String) {
        let nonce = format!("{}{our_nonce}", self.nonce);
        let reply =
            format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&verifier.salt), verifier.iterations);
        let challenge = Challenge {
            name: self.name,
            hash,
            verifier,
            binding: BASE64_STANDARD.encode(self.header),
            // librdkafka before 2.6.1 puts its own nonce in front once more.
            nonces: [format!("{}{nonce}", self.nonce), nonce],
            transcript: format!("{},{reply}", self.bare),
        };
        (challenge, reply)
    }
}

/// An exchange that waits for the client's proof.
pub(crate) struct Challenge {
    pub name: String,
    hash: Hash,
    verifier: Verifier,
    binding: String,
    nonces: [String; 2],
    transcript: String,
}

impl Challenge {
    /// The last reply, if the message proves that the client has the password.
    pub(crate) fn verify(&self, message: &str) -> Option<String> {
        let (signed, proof) = message.rsplit_once(",p=")?;
        let mut fields = signed.split(',');
        let binding = fields.next()?.strip_prefix("c=")?;
        let nonce = fields.next()?.strip_prefix("r=")?;
        if binding != self.binding || !self.nonces.iter().any(|ours| ours == nonce) {
            return None;
        }
        let transcript = format!("{},{signed}", self.transcript);
        let proof = BASE64_STANDARD.decode(proof).ok()?;
        let signature = self.verifier.verify_proof(self.hash, transcript.as_bytes(), &proof)?;
        Some(format!("v={}", BASE64_STANDARD.encode(signature)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_7677_is_accepted_and_no_prefix_of_it_is() {
        let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let verifier = Verifier::derive(Hash::Sha256, b"pencil", &salt, 4096.try_into().unwrap());
        let first = ClientFirst::parse("n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        let (challenge, reply) = first.challenge(Hash::Sha256, verifier, "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let nonce = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        assert_eq!(reply, format!("{nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"));
        let last = format!("c=biws,{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(challenge.verify(&last).unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert!((0..last.len()).all(|end| challenge.verify(&last[..end]).is_none()));
    }

    #[test]
    fn first_messages_are_read_or_refused() {
        assert_eq!(
            ClientFirst::parse("y,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=x,tokenauth=false").unwrap().name,
            "a,b=2C"
        );
        for bad in
            ["", "n,,", "n,,n=a", "n,,n=a,r=", "p=tls-unique,,n=a,r=x", "n,a=b,n=a,r=x", "n,,m=1,n=a,r=x"]
        {
            assert!(matches!(ClientFirst::parse(bad), Err(Refusal::Malformed(_))), "{bad}");
        }
    }
}
