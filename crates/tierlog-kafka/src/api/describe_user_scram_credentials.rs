//! DescribeUserScramCredentials: the users that have a password. `kafka-configs` asks for it with every user's quotas.

use kafka_protocol::messages::DescribeUserScramCredentialsRequest;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResponse, DescribeUserScramCredentialsResult as Described,
};

use super::distinct;
use super::prelude::*;

api!(DescribeUserScramCredentials, 0..=0, &[Nullable(&Structs(&[Str]))]);

/// Kafka's numbers for SCRAM-SHA-256 and SCRAM-SHA-512.
const MECHANISMS: [i8; 2] = [1, 2];

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let answer = describe(session, call.decode()?);
    let response = DescribeUserScramCredentialsResponse::default().with_error_code(answer.code());
    call.reply(&response.with_error_message(answer.message()).with_results(answer.unwrap_or_default()))
}

fn describe(session: &Session, request: DescribeUserScramCredentialsRequest) -> ApiResult<Vec<Described>> {
    session.rights().authorize_listing_rules(Operation::Describe)?;
    let iterations = session.broker.auth.scram_iterations();
    let mut names = distinct(request.users.into_iter().flatten().map(|user| user.name), Clone::clone);
    if names.is_empty() {
        names.extend(iterations.keys().map(|name| StrBytes::from(name.clone())));
    }
    let described = names.into_iter().map(|name| {
        let user = Described::default().with_error_message(None).with_user(name.clone());
        let Some(iterations) = iterations.get(name.as_str()) else {
            return user.with_error_code(Code::ResourceNotFound.code());
        };
        let credentials = MECHANISMS.into_iter().zip(iterations).map(|(mechanism, iterations)| {
            CredentialInfo::default().with_mechanism(mechanism).with_iterations(*iterations as i32)
        });
        user.with_credential_infos(credentials.collect())
    });
    Ok(described.collect())
}
