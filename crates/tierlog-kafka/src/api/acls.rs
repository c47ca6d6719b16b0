//! What the three APIs of ACLs share.

use tierlog_core::access::{AclFilter, NameFilter, Pattern, Permission, ResourceType};

use super::prelude::*;
use crate::wire::shape::Field;

/// The shape of a filter.
pub const FILTER: &[Field] = &[I8, Nullable(&Str), I8, Nullable(&Str), Nullable(&Str), I8, I8];

const UNKNOWN: i8 = 0;
const ANY: i8 = 1;
const MATCH: i8 = 2;

/// A broker with no way to log in answers as a Kafka with no authorizer does.
pub fn check_enabled(session: &Session) -> ApiResult {
    if session.broker.auth.has_logins() {
        return Ok(());
    }
    let message = "ACLs need a way to log in: set auth.users_file, auth.oauth_jwks or tls.client_ca";
    Err(ApiError::new(Code::SecurityDisabled, message))
}

/// A filter as it is sent.
pub struct Filter {
    pub resource_type: i8,
    pub name: Option<StrBytes>,
    pub pattern: i8,
    pub principal: Option<StrBytes>,
    pub host: Option<StrBytes>,
    pub operation: i8,
    pub permission: i8,
}

impl Filter {
    /// `None` matches nothing: it asks for what only Kafka has ACLs for, such as delegation tokens.
    pub fn parse(self) -> ApiResult<Option<AclFilter>> {
        if [self.resource_type, self.pattern, self.operation, self.permission].contains(&UNKNOWN) {
            return Err(ApiError::new(Code::InvalidRequest, "a filter has an element that is UNKNOWN"));
        }
        let text = |text: Option<StrBytes>| text.as_deref().map(str::to_owned);
        let condition = |code: i8| (code != ANY).then_some(code);
        let parse = || {
            Ok::<_, tierlog_core::Error>(AclFilter {
                resource_type: condition(self.resource_type).map(ResourceType::from_code).transpose()?,
                name: text(self.name),
                pattern: match self.pattern {
                    ANY => NameFilter::Any,
                    MATCH => NameFilter::Match,
                    code => NameFilter::Only(Pattern::from_code(code)?),
                },
                principal: text(self.principal),
                host: text(self.host),
                operation: condition(self.operation).map(Operation::from_code).transpose()?,
                permission: condition(self.permission).map(Permission::from_code).transpose()?,
            })
        };
        Ok(parse().ok())
    }
}
