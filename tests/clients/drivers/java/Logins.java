import java.util.Properties;

/** Turns librdkafka's settings for TLS and SASL into those of the Java client. */
final class Logins {
  private static final String PACKAGE = "org.apache.kafka.common.security.";

  static void translate(Properties settings) {
    if (settings.containsKey("ssl.ca.location")) {
      settings.put("ssl.truststore.type", "PEM");
      settings.put("ssl.truststore.location", settings.remove("ssl.ca.location"));
    }
    // The certificate's file must have the key too.
    if (settings.remove("ssl.key.location") != null) {
      settings.put("ssl.keystore.type", "PEM");
      settings.put("ssl.keystore.location", settings.remove("ssl.certificate.location"));
    }
    switch (settings.getProperty("sasl.mechanism", "")) {
      case "" -> {}
      case "OAUTHBEARER" -> byToken(settings);
      case "PLAIN" -> byPassword(settings, "plain.PlainLoginModule");
      default -> byPassword(settings, "scram.ScramLoginModule");
    }
  }

  private static void byPassword(Properties settings, String module) {
    var options =
        "username='%s' password='%s'"
            .formatted(settings.remove("sasl.username"), settings.remove("sasl.password"));
    useModule(settings, module, options);
  }

  private static void byToken(Properties settings) {
    System.setProperty(
        "org.apache.kafka.sasl.oauthbearer.allowed.urls",
        settings.getProperty("sasl.oauthbearer.token.endpoint.url"));
    settings.remove("sasl.oauthbearer.method");
    settings.put(
        "sasl.login.callback.handler.class",
        PACKAGE + "oauthbearer.OAuthBearerLoginCallbackHandler");
    var options =
        "clientId='%s' clientSecret='%s'"
            .formatted(
                settings.remove("sasl.oauthbearer.client.id"),
                settings.remove("sasl.oauthbearer.client.secret"));
    useModule(settings, "oauthbearer.OAuthBearerLoginModule", options);
  }

  private static void useModule(Properties settings, String module, String options) {
    settings.put("sasl.jaas.config", "%s%s required %s;".formatted(PACKAGE, module, options));
  }
}
